defaults:
  - _self_
  - dataset: folder
  - trainer: default

weights: null
format: null             # onnx or openvino
precision: float32       # or int8, which needs dataset.root
calibration_images: 128
size: null               # the model's own
threshold: null          # likewise
code: null               # the modules or .py files that define a network or part of your own
output: null
batch_size: 8
workers: 0
