defaults:
  - _self_
  - dataset: folder
  - loss: null
  - model: null
  - augmentation: none
  - scheduler: cosine
  - optimizer: adamw
  - callbacks: none
  - logger: tensorboard
  - trainer: default
  - launcher: null
  - experiments: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

task: null                # set by the model
name: null                # the method's name in a report
output: null              # a new folder under runs/
size: null                # the longer side of the network's input; by default chosen from the data
pipeline: {}              # further settings of the task's Pipeline, which go into the model file
batch_size: 8             # images per step, over all devices together
nominal_batch_size: null  # gradients are accumulated up to this many images
pretrained: true          # true, false, or a file of backbone weights
init: null                # a model file of ours, or an official YOLOv7-E6E .pt, to fine-tune
code: null                # the modules or .py files that hold classes of your own in that file
minutes: null
seed: 0
workers: null             # loader processes per device: none on a CPU, up to 8 on a GPU
cache_mb: 1000            # decoded training images kept in memory, per device
compile: false                 # torch.compile, which takes minutes and pays in long runs on a GPU
gradient_checkpointing: false  # less memory for more time

muon_lr: 0.003  # experiments set this and not optimizer.lr, which would also replace that of another optimizer

# Any optimizer gets these beside its own arguments.
optimizer:
  backbone_lr_factor: 0.2  # the fraction of the learning rate that pretrained weights get
  frozen: 0                # first stages of a pretrained backbone that are not trained
  decay_all: false         # whether biases and norms decay too
  ema: 0.99                # the weight average's decay after n steps is ema · (1 − e^(−n/ema_ramp)); 0 is none
  ema_ramp: 50.0
  recalibrate: 0           # batches on which batch norm's statistics are measured afresh before each validation

jobs: 1                   # jobs of a sweep that run at once
grid: {}                  # key: [values], all combinations of which are run
rows: {}                  # name: {overrides: [key=value], published: {metric: value}}, each run with equal steps
launcher: null
