# @package _global_
defaults:
  - yolov7_e6e
  - override /loss: yolov7_lite

model:
  backbone: convnext_atto.d2_in1k
  width: 0.15
  depth: 2
  levels: 3
  exit_activation: mish
  anchors: fit
pipeline:
  voting: 0.65
