# @package _global_
# Table 4 of the sac paper: all three changes. Published figures are from Kim, Kim and Cho, 2023, on their private data.
defaults:
  - sacs

model: {exit_activation: null, upsampling: nearest}
augmentation: {autoaugment: null}
rows:
  original:
    overrides: []
    published: {map50: 0.863}
  two activations:
    overrides: [model.exit_activation=mish]
    published: {map50: 0.866}
  two activations + bicubic:
    overrides: [model.exit_activation=mish, model.upsampling=bicubic]
    published: {map50: 0.872}
  AutoAugment alone:
    overrides: [augmentation.autoaugment=imagenet]
    published: {map50: 0.872}
  all three:
    overrides: [model.exit_activation=mish, model.upsampling=bicubic, augmentation.autoaugment=imagenet]
    published: {map50: 0.898}
