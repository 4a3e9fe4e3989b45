# @package _global_
# Table 1 of the sac paper: activations. Published figures are from Kim, Kim and Cho, 2023, on their private data.
defaults:
  - sacs

model: {exit_activation: null, upsampling: nearest}
augmentation: {autoaugment: null}
rows:
  SiLU:
    overrides: []
    published: {map50: 0.863}
  SELU:
    overrides: [model.activation=selu]
    published: {map50: 0.781}
  ELU:
    overrides: [model.activation=elu]
    published: {map50: 0.857}
  LeakyReLU:
    overrides: [model.activation=leaky_relu]
    published: {map50: 0.856}
  Mish:
    overrides: [model.activation=mish]
    published: {map50: 0.860}
  ReLU:
    overrides: [model.activation=relu]
    published: {map50: 0.856}
  SiLU + Mish:
    overrides: [model.exit_activation=mish]
    published: {map50: 0.866}
