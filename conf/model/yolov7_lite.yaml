# @package _global_
defaults:
  - yolov7_e6e
  - override /loss: yolov7_lite

model:
  backbone: convnext_atto.d2_in1k  # in short runs, 0.08 mAP50 above MobileNetV4-Small
  width: 0.15
  depth: 2
  levels: 3
  exit_activation: mish
  anchors: fit
pipeline:
  voting: 0.65  # in short runs on crowded images, worth 0.05 mAP
