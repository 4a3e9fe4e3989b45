"""One file per command. The command line and the Python functions take the same `key=value` arguments."""
