"""Comparing runs: which are one method, which share their images, and the tables and figures that follow."""
