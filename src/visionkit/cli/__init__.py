"""The `visionkit` command. Nothing else reads the terminal's arguments."""
