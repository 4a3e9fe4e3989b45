_target_: visionkit.training.Cosine
final: 0.02
warmup_epochs: 3.0
warmup_fraction: 0.05  # a short run is not all warm-up
