# @package _global_
defaults:
  - yolov7_lite

model:
  backbone: vit_small_patch14_dinov2.lvd142m
  width: 0.25
