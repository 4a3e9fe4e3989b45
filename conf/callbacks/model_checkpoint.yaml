model_checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${output}/checkpoints
  monitor: auto  # val/map or val/s_measure
  mode: max
  save_top_k: 1
