# The LFSS paper's recipe.
defaults:
  - override /scheduler@_global_.scheduler: triangle

_target_: torch.optim.SGD
lr: 0.05
momentum: 0.9
nesterov: true
weight_decay: 0.0001
backbone_lr_factor: 0.1
decay_all: true
ema: 0.0
