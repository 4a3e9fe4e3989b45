defaults:
  - none

_target_: visionkit.detection.DetectionAugment
mosaic: 1.0
mixup: 0.15
scale: 0.9
stretch: 0.0
shift: 0.2
rotate: 0.0
flip: 0.5
flip_vertical: 0.0
hsv: [0.015, 0.7, 0.4]
autoaugment: null   # imagenet, cifar10 or svhn
sub_policy: random  # "each" gives every image all 25 in turn, one an epoch
keep_visible: true
