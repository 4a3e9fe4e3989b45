# @package _global_
# LFSS on DINOv2's ViT-S. Its first six blocks are frozen, and the last six learn at 3e-5.
defaults:
  - lfss_lite
  - override /model: lfss_base

muon_lr: 0.005
optimizer: {backbone_lr_factor: 0.006, frozen: 2}
trainer:
  max_epochs: 23  # about 30 minutes for 500 images on two fast cores
