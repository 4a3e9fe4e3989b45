# @package _global_
# YOLOv7's neck and heads on DINOv2's ViT-S. Its first six blocks are frozen, and the last six learn at 6e-5.
defaults:
  - sacs_lite
  - override /model: yolov7_base

muon_lr: 0.004
optimizer: {backbone_lr_factor: 0.015, frozen: 2, ema: 0.995}
trainer:
  max_epochs: 17  # about 30 minutes for 800 images on two fast cores
