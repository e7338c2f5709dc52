"""Fit a model's parameters and start to measured records."""
