"""The registration pipeline: its methods, stages and parameters."""
