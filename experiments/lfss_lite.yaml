# @package _global_
defaults:
  - override /model: lfss_lite
  - override /augmentation: crop_flip
  - override /optimizer: muon

# Muon is 0.013 S above AdamW in short runs. Harder crops and colours add nothing.
batch_size: 4
muon_lr: 0.008
optimizer: {backbone_lr_factor: 0.02, frozen: 2}
augmentation: {crop: 0.2, hsv: [0.015, 0.3, 0.2], drop_depth: 0.1, drop_colour: 0.2}
trainer:
  max_epochs: 60
