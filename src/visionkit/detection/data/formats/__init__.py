"""Readers of detection labels. Each turns its files into `ImageLabels`; `dataset.py` validates those."""
