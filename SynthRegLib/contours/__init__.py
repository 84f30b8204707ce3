"""Segments, their names and roles, and contour propagation between scans."""
