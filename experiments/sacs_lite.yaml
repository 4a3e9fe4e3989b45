# @package _global_
defaults:
  - override /model: yolov7_lite
  - override /augmentation: yolov7_light

size: 192
trainer:
  max_epochs: 40
