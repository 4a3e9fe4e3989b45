"""Following sacs through a clip, so that each is counted once."""
