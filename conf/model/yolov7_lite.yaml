# @package _global_
defaults:
  - yolov7_e6e

model:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k
  width: 0.2
  depth: 2
  levels: 3
  exit_activation: mish
  anchors: fit
# The official gains shrink with the input's area and the number of classes, to almost nothing for a small model.
loss:
  objectness: 4.0
  classes: 4.0
