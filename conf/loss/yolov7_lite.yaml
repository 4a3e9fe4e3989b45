# The official gains shrink with the input's area and the number of classes, to almost nothing for a small model.
defaults:
  - yolov7

box: 0.1
objectness: 24.0
classes: 4.0
extent: 0.3
per_level: false
