defaults:
  - _self_
  - dataset: folder
  - model: null
  - augmentation: none
  - optimizer: adamw
  - trainer: default
  - launcher: null
  - experiments: null

task: null                # set by the model
output: null              # a new folder under runs/
size: null                # the longer side of the network's input; by default chosen from the data
pipeline: {}              # further settings of the task's Pipeline, which go into the model file
batch_size: 8             # images per step, over all devices together
nominal_batch_size: null  # gradients are accumulated up to this many images
pretrained: true          # true, false, or a file of backbone weights
init: null                # a model file of ours, or an official YOLOv7-E6E .pt, to fine-tune
minutes: null
seed: 0
workers: null             # loader processes per device: none on a CPU, up to 8 on a GPU
cache_mb: 1000            # decoded training images kept in memory, per device
compile: false                 # torch.compile, which takes minutes and pays in long runs on a GPU
gradient_checkpointing: false  # less memory for more time

jobs: 1                   # jobs of a sweep that run at once
grid: {}                  # key: [values], all combinations of which are run
rows: {}                  # name: {overrides: [key=value], published: {metric: value}}, each run with equal steps
launcher: null
