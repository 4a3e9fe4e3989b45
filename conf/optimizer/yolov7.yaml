_target_: torch.optim.SGD
lr: 0.01
momentum: 0.937
nesterov: true
weight_decay: 0.0005
schedule: {_target_: visionkit.training.optim.Cosine, final: 0.2, warmup_epochs: 3.0, warmup_share: 0.1}
backbone_rate: 1.0
frozen: 0
decay_all: false
ema: 0.9999
ema_ramp: 2000.0
recalibrate: 0
