"""From an image to a result, and the files that `predict` writes."""
