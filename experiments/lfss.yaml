# @package _global_
# The LFSS paper's network and recipe. Add dataset=rgbd_benchmark for its protocol.
defaults:
  - override /model: lfss
  - override /augmentation: crop_flip
  - override /optimizer: lfss

size: 384
batch_size: 4
trainer:
  max_epochs: 200
  gradient_clip_val: 0.5
  gradient_clip_algorithm: value
