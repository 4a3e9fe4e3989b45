# For short runs of a pretrained backbone. Mosaic, mixup and flips are what keeps those from overfitting.
defaults:
  - yolov7

mosaic: 0.8
mixup: 0.3
scale: 0.5
stretch: 0.5
shift: 0.1
flip: auto           # 0.5, unless the data shows that it changes a class
flip_vertical: auto  # 0.5 with one class, or if the data shows that it changes none
hsv: [0.015, 0.4, 0.3]
