defaults:
  - adamw

_target_: visionkit.training.muon.Muon
