scanner: 0.0  # share of the images that are degraded like those of a cheap scanner
