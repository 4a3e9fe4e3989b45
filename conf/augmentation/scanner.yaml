defaults:
  - yolov7_light

scanner: 0.5
