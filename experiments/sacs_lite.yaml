# @package _global_
defaults:
  - override /model: yolov7_lite
  - override /augmentation: yolov7_light
  - override /optimizer: muon

optimizer: {lr: 0.006, backbone_rate: 0.1, frozen: 1}
trainer:
  max_epochs: 40
