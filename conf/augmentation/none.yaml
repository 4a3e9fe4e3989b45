scanner: 0.0  # fraction of the images that are degraded like those of a cheap scanner
extra: null   # a transform of your own, or a list of them, each with its _target_
