defaults:
  - yolov7

mosaic: 0.8
mixup: 0.3
scale: 0.5
stretch: 0.5
shift: 0.1
flip_vertical: 0.5
hsv: [0.015, 0.4, 0.3]
