_target_: visionkit.training.Triangle
low: 0.01
peak: 0.5
