# @package _global_
# LFSS with each of its parts left out in turn.
defaults:
  - lfss

rows:
  whole: {overrides: []}
  no position tables: {overrides: [model.position_tables=false]}
  no ConvNeXt: {overrides: ["model.without=[convnext]"]}
  no CSA: {overrides: ["model.without=[csa]"]}
  no MFE: {overrides: ["model.without=[mfe]"]}
  no SSE: {overrides: ["model.without=[sse]"]}
  no LGE: {overrides: ["model.without=[lge]"]}
