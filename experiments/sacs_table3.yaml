# @package _global_
# Table 3 of the sac paper: AutoAugment. Published figures are from Kim, Kim and Cho, 2023, on their private data.
defaults:
  - sacs

model: {exit_activation: null, upsampling: nearest}
augmentation: {autoaugment: null}
rows:
  no AutoAugment:
    overrides: []
    published: {map50: 0.863}
  CIFAR-10 policy:
    overrides: [augmentation.autoaugment=cifar10]
    published: {map50: 0.865}
  ImageNet policy:
    overrides: [augmentation.autoaugment=imagenet]
    published: {map50: 0.872}
