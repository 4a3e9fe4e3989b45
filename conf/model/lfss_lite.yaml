# @package _global_
defaults:
  - lfss
  - override /loss: lfss_lite

model:
  backbone: edgenext_small.usi_in1k
  drop_path: 0.0
  position_tables: false
  depth_widths: [32, 48, 64, 96]
  depth_family: resnet
  centre_depth: true
  depth_guide: true
  local_widths: [16, 16, 32, 64]
  local_depths: [1, 1, 1, 1]
  fused_widths: [24, 48, 96, 128]
  width: 24
  capsule_types: 4
