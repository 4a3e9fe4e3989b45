_target_: torch.optim.SGD
lr: 0.05
momentum: 0.9
nesterov: true
weight_decay: 0.0001
schedule: {_target_: visionkit.training.optim.Triangle, low: 0.01, peak: 0.5}
backbone_rate: 0.1
frozen: 0
decay_all: true
ema: 0.0
ema_ramp: 2000.0
recalibrate: 0
