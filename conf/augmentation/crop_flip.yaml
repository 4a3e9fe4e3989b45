defaults:
  - none

_target_: visionkit.saliency.SaliencyAugment
crop: 0.125
flip: 0.5
hsv: [0.0, 0.0, 0.0]
invert_depth: 0.5
drop_depth: 0.1
