# @package _global_
# Table 4 at a size that two CPU cores can train from a random start: see docs/results.md.
defaults:
  - sacs_table4
  - override /optimizer: adamw

size: 128
nominal_batch_size: null
model: {width: 0.1, depth: 2, levels: 3, anchors: fit}
optimizer: {lr: 0.004}
loss: {objectness: 8.0}
augmentation: {mosaic: 0.0, scale: 0.3, shift: 0.1}
trainer: {max_epochs: 25, check_val_every_n_epoch: 5}
