# The LFSS paper's: a crop and a mirror image.
defaults:
  - none

_target_: visionkit.saliency.SaliencyAugment
crop: 0.125
flip: 0.5
hsv: [0.0, 0.0, 0.0]
depth_jitter: 0.0
invert_depth: 0.0
drop_depth: 0.0
drop_colour: 0.0
