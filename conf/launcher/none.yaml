# Jobs run on this machine.
