"""One typed function per command, and the run folders that they write."""
