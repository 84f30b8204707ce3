"""Optimizers that compute a transform from two images."""
