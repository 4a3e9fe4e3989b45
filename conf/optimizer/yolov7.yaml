# YOLOv7's recipe.
defaults:
  - override /scheduler@_global_.scheduler: yolov7

_target_: torch.optim.SGD
lr: 0.01
momentum: 0.937
nesterov: true
weight_decay: 0.0005
backbone_lr_factor: 1.0
ema: 0.9999
ema_ramp: 2000.0
