early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: auto  # val/map or val/s_measure
  mode: max
  patience: 10
  check_on_train_epoch_end: false  # count validations, since minutes= leaves some epochs without one
