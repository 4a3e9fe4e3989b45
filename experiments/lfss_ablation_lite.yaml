# @package _global_
# lfss_ablation at a size for a CPU. The lite model has no position tables to leave out.
defaults:
  - lfss_lite

rows:
  whole: {overrides: []}
  no ConvNeXt: {overrides: ["model.without=[convnext]"]}
  no CSA: {overrides: ["model.without=[csa]"]}
  no MFE: {overrides: ["model.without=[mfe]"]}
  no SSE: {overrides: ["model.without=[sse]"]}
  no LGE: {overrides: ["model.without=[lge]"]}
