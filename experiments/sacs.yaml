# @package _global_
# The sac paper's model with all three of its changes, on YOLOv7's recipe.
defaults:
  - override /model: yolov7_e6e
  - override /augmentation: autoaugment
  - override /optimizer: yolov7

size: 640
batch_size: 16
nominal_batch_size: 64
model:
  exit_activation: mish
  upsampling: bicubic
trainer:
  max_epochs: 300
