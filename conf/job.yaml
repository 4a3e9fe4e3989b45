# A multirun over the folders of a sweep's jobs, each of which holds its config already.
defaults:
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

job: null
hydra:
  output_subdir: null
  sweep:
    subdir: ${job}
