# @package _global_
defaults:
  - lfss_lite

model:
  backbone: vit_small_patch14_dinov2.lvd142m
  width: 32
