# @package _global_
defaults:
  - yolov7_e6e

model:
  backbone: convnext_atto.d2_in1k
  width: 0.15
  depth: 2
  levels: 3
  exit_activation: mish
  anchors: fit
pipeline:
  voting: 0.65
# The official gains shrink with the input's area and the number of classes, to almost nothing for a small model.
loss:
  box: 0.1
  objectness: 24.0
  classes: 4.0
  extent: 0.3
  per_level: false
