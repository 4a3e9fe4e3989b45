scanner: 0.0  # fraction of the images that are degraded like those of a cheap scanner
