defaults:
  - _self_
  - dataset: folder
  - trainer: default

weights: null
output: null
split: null          # test if there is one, else val
depth: null          # "none" scores a depth model on colour alone
scanner: 0.0         # strength of the cheap-scanner degradation
keep_trained: false  # whether images that the model was trained on may enter the test score
batch_size: 8
workers: null
