# @package _global_
# Table 2 of the sac paper: upsampling. Published figures are from Kim, Kim and Cho, 2023, on their private data.
defaults:
  - sacs

model: {exit_activation: null, upsampling: nearest}
augmentation: {autoaugment: null}
rows:
  SiLU, nearest:
    overrides: []
    published: {map50: 0.863}
  SiLU, bilinear:
    overrides: [model.upsampling=bilinear]
    published: {map50: 0.865}
  SiLU, bicubic:
    overrides: [model.upsampling=bicubic]
    published: {map50: 0.865}
  SiLU + Mish, nearest:
    overrides: [model.exit_activation=mish]
    published: {map50: 0.866}
  SiLU + Mish, bilinear:
    overrides: [model.exit_activation=mish, model.upsampling=bilinear]
    published: {map50: 0.866}
  SiLU + Mish, bicubic:
    overrides: [model.exit_activation=mish, model.upsampling=bicubic]
    published: {map50: 0.872}
