"""Explicit keys for dataclass fields that are written to files and scenes, so that a rename changes no stored data."""

from collections.abc import Mapping
from dataclasses import field, fields, is_dataclass
from typing import Any


def store_as(key: str, **field_options: Any) -> Any:
    """Return a dataclass field that is stored under `key`. `field_options` are passed to `dataclasses.field`."""
    return field(metadata={"key": key}, **field_options)


def to_stored(value: Any) -> Any:
    """Return `value` with each dataclass, also inside lists, replaced by a dictionary of its stored keys."""
    if is_dataclass(value):
        return {entry.metadata["key"]: to_stored(getattr(value, entry.name)) for entry in fields(value)}
    return [to_stored(item) for item in value] if isinstance(value, list) else value


def from_stored[T](record_type: type[T], stored: Mapping[str, Any]) -> T:
    """Return the `record_type` whose fields have the values of `stored`. A missing key gives the field's default."""
    names = {entry.metadata["key"]: entry.name for entry in fields(record_type)}  # type: ignore[arg-type]
    return record_type(**{names[key]: value for key, value in stored.items()})
