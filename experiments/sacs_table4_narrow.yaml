# @package _global_
# Table 4 at a size that two CPU cores can train from a random start: see docs/results.md.
defaults:
  - sacs_table4
  - override /optimizer: muon

size: 128
nominal_batch_size: null
model: {width: 0.1, anchors: fit}
muon_lr: 0.004
loss: {objectness: 8.0}  # the official gain shrinks with the input's area, to a 25th at this size
augmentation: {mosaic: 0.0, scale: 0.3, shift: 0.1}
# AutoAugment's rows learn more slowly, so every row sees each of its 25 sub-policies four times.
trainer: {max_epochs: 100, check_val_every_n_epoch: 5}
