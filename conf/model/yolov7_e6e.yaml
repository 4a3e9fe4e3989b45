# @package _global_
defaults:
  - override /loss: yolov7

task: detection
model:
  _target_: visionkit.detection.YOLOv7
  width: 1.0
  depth: 6
  levels: 4
  activation: silu
  exit_activation: null
  upsampling: nearest
  anchors: null  # COCO's, refitted if they reach under 98% of the boxes; "fit" always refits
  backbone: null
  pretrained: ${pretrained}
  parts: {}
pipeline:
  voting: null  # an IoU above which the boxes that NMS removes refine the one that stays
