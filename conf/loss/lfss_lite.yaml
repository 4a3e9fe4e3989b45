defaults:
  - lfss

bce: 0.1  # leaves more to the IoU term, for maps with less grey
