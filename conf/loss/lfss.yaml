_target_: visionkit.saliency.saliency_loss
bce: 1.0
