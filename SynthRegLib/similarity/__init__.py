"""Image metrics: descriptors, their weighted distance, and its linearization."""
