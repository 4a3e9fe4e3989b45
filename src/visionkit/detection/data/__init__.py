"""Reading a dataset, and augmenting it for training."""
