# @package _global_
# The original E6E at full depth and a tenth of its width, from a random start, with a recipe for short runs.
defaults:
  - override /model: yolov7_e6e
  - override /loss: yolov7_lite
  - override /augmentation: yolov7_light
  - override /optimizer: muon

size: 320
model: {width: 0.1, anchors: fit}
muon_lr: 0.004
augmentation: {mixup: 0.0}
trainer:
  max_epochs: 80
