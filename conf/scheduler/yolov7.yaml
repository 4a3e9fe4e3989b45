_target_: visionkit.training.Cosine
final: 0.2
warmup_epochs: 3.0
warmup_fraction: 0.1
