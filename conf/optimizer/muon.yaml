_target_: visionkit.training.Muon
lr: 0.003
weight_decay: 0.05
fused: true
