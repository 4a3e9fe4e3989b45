# @package _global_
defaults:
  - override /loss: lfss

task: saliency
model:
  _target_: visionkit.saliency.LFSS
  backbone: pvt_v2_b4
  pretrained: ${pretrained}
  parts: {}
  activation: relu
  drop_path: 0.1
  position_tables: true
  depth_widths: null
  depth_family: convnext
  centre_depth: false
  depth_guide: false
  local_widths: [64, 128, 320, 512]
  local_depths: [3, 3, 9, 3]
  gate_kernel: 3
  fused_widths: null
  width: 64
  dynamic: attention
  rates: [3, 6, 9]
  capsule_types: 8
  without: []
