defaults:
  - yolov7

mosaic: 0.4
mixup: 0.0
scale: 0.5
stretch: 0.5
shift: 0.1
hsv: [0.015, 0.4, 0.3]
