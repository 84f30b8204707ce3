"""Finds the file paths among a function's arguments."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path


def collect_paths(*arguments: object) -> tuple[Path, ...]:
    """Return each string or path in `arguments`, also inside lists, tuples and mapping values, as an absolute path."""
    paths: list[Path] = []
    for argument in arguments:
        if isinstance(argument, str | PathLike):
            paths.append(Path(argument).absolute())
        elif isinstance(argument, Mapping | list | tuple):
            paths += collect_paths(*(argument.values() if isinstance(argument, Mapping) else argument))
    return tuple(paths)
