"""What the training of every task shares: the Lightning modules, optimizers, schedules and callbacks."""
