_target_: torch.optim.AdamW
lr: 0.003
weight_decay: 0.05
fused: true
schedule: {_target_: visionkit.training.optim.Cosine, final: 0.02, warmup_epochs: 3.0, warmup_share: 0.05}
backbone_rate: 0.2
frozen: 0
decay_all: false
ema: 0.99
ema_ramp: 50.0
recalibrate: 0
