"""Metrics, and scoring results against labels."""
