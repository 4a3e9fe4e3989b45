# @package _global_
defaults:
  - lfss

model:
  backbone: mobilenetv4_conv_small.e2400_r224_in1k
  drop_path: 0.0
  position_tables: false
  depth_widths: [16, 16, 32, 64]
  local_widths: [16, 16, 32, 64]
  local_depths: [1, 1, 1, 1]
  fused_widths: [16, 32, 64, 96]
  width: 16
  capsule_types: 4
