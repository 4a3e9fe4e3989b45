defaults:
  - _self_
  - dataset: folder
  - trainer: default

weights: null
output: null
split: null          # test if there is one, else val
split_from: null     # a training run, whose split and dataset are used
name: null           # the method's name in a report
save_predictions: false
engine: auto         # torch, compile, openvino or onnxruntime; an export has its own
precision: auto      # float32, bfloat16 or float16
size: null           # the model's own
threshold: null      # likewise
code: null           # the modules or .py files that define a network or part of your own
depth: null          # "none" scores a depth model on colour alone
scanner: 0.0         # strength of the cheap-scanner degradation
keep_trained: false  # whether images that the model was trained on may enter the test score
batch_size: 8
workers: null
