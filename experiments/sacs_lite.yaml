# @package _global_
defaults:
  - override /model: yolov7_lite
  - override /augmentation: yolov7_light
  - override /optimizer: muon

muon_lr: 0.006
optimizer: {backbone_lr_factor: 0.1, frozen: 1, ema: 0.997, ema_ramp: 200.0}
trainer:
  max_epochs: 40
