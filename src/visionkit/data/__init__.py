"""What data sets share: pairing files, splits, duplicates and problems."""
