_target_: visionkit.detection.DetectionLoss
box: 0.05
objectness: 0.7
classes: 0.3
auxiliary: 0.25
extent: 0.0
per_level: true
