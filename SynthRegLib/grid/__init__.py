"""Volumes, fields and warps in physical space."""
