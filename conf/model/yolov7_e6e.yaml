# @package _global_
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
pipeline:
  voting: null  # an IoU above which the boxes that NMS removes refine the one that stays
loss:
  _target_: visionkit.detection.DetectionLoss
  box: 0.05
  objectness: 0.7
  classes: 0.3
  auxiliary: 0.25
  extent: 0.0
  per_level: true
