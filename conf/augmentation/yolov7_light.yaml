defaults:
  - yolov7

mosaic: 0.0
mixup: 0.0
scale: 0.25
shift: 0.1
hsv: [0.015, 0.4, 0.3]
