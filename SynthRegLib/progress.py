"""Progress callbacks for long-running operations."""

from collections.abc import Callable

type Progress = Callable[[str, float], None]
"""Receives the stage name and the completed fraction, from 0 to 1. Raising `Cancelled` stops the operation."""


def ignore_progress(stage: str, fraction: float) -> None:
    """Do nothing. This is the default progress callback."""


def scale_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Return a callback for a subtask that maps its fractions 0 to 1 onto the range `start` to `stop` of `progress`."""
    return lambda stage, fraction: progress(stage, start + fraction * (stop - start))
