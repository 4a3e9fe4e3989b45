"""Readers of detection labels. Each turns its files into `ImageLabels`, which `attach.py` gives to the images."""
