# @package _global_
defaults:
  - override /model: lfss_lite
  - override /augmentation: crop_flip

size: 192
trainer:
  max_epochs: 60
