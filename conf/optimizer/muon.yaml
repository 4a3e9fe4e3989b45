_target_: visionkit.training.Muon
lr: ${muon_lr}
weight_decay: 0.05
fused: true
