"""Serializes the messages between the Slicer module and its worker: one file each, a JSON header and then raw arrays.

Both processes import this module, so it must not import numba. Reading and writing are generators that yield every few
megabytes, so that Slicer's event loop keeps running while a CT is transferred.
"""

import json
import os
import struct
from collections.abc import Generator, Mapping, Set
from dataclasses import dataclass, fields
from math import prod
from pathlib import Path
from typing import Any, dataclass_transform

import numpy as np

from SynthRegLib.contours.segment import Marker, Segment
from SynthRegLib.errors import InputError, SynthRegError
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.patient_identity import PatientIdentity

type Coroutine[T] = Generator[bool | None, None, T]
"""A generator that yields often and returns a `T`. It yields True while it only waits for another process."""

_SIGNATURE = b"SynthReg wire 1\n"
_PREAMBLE = struct.Struct(f"<{len(_SIGNATURE)}sQ")
_CHUNK_BYTES = 8 << 20
_DTYPES = {np.dtype(code).str for code in "?bBhHiIqQfd"}
_SERIALIZABLE_TYPES: dict[str, type] = {
    cls.__name__: cls for cls in (Field, Grid, Marker, PatientIdentity, Segment, Volume, Warp)
}


@dataclass_transform(frozen_default=True, eq_default=False)
class Message:
    """Each subclass becomes a frozen dataclass that can be serialized."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _SERIALIZABLE_TYPES[cls.__name__] = dataclass(frozen=True, eq=False)(cls)


class PlanarContours(Message):
    """A shape represented by closed planar contours, each shaped (n, 3) in LPS."""

    outlines: list[np.ndarray]


class Transformed(Message):
    """An image, a mask or planar contours under a transform, which the worker resamples onto `grid`."""

    item: Volume | PlanarContours
    grid_to_item: Warp
    grid: Grid


class RoiSource(Message):
    """The RTSTRUCT entry that a segment was loaded from. `path` is empty, or `number` None, if it is unknown."""

    path: str
    number: int | None


class SegmentMessage(Message):
    """A segment of the scene. The worker caches its decoded mask by `digest`."""

    digest: str
    label: Segment
    """The name, colour and terminology, with an empty mask."""
    shape: Volume | PlanarContours | Transformed
    roi_source: RoiSource | None = None


class DamagedMessageError(SynthRegError):
    """A file is not a valid message of this protocol version."""


def write_message(path: Path, message: object) -> Coroutine[None]:
    """Write `message` to `path` atomically."""
    arrays: list[np.ndarray] = []
    body = _serialize_value(message, arrays)
    header = json.dumps({"body": body, "arrays": [(array.dtype.str, array.shape) for array in arrays]}).encode()
    with (partial_path := path.with_suffix(".part")).open("wb") as file:
        file.write(_PREAMBLE.pack(_SIGNATURE, len(header)) + header)
        for chunk in (chunk for array in arrays for chunk in _split_into_chunks(np.ascontiguousarray(array))):
            file.write(chunk)
            yield None
    partial_path.replace(path)


def consume_message(path: Path) -> Coroutine[Any]:
    """Return the message in `path`, and delete the file. Raise `DamagedMessageError` if it is invalid."""
    try:
        with path.open("rb") as file:
            file_size = os.fstat(file.fileno()).st_size
            signature, header_size = _PREAMBLE.unpack(file.read(_PREAMBLE.size))
            if signature != _SIGNATURE or header_size > file_size:
                raise ValueError(f"invalid signature {signature!r} or header size {header_size}")
            header = json.loads(file.read(header_size))
            if not all(dtype in _DTYPES and min(shape, default=0) >= 0 for dtype, shape in header["arrays"]):
                raise ValueError("an array has a non-numeric dtype or a negative dimension")
            array_bytes = sum(np.dtype(dtype).itemsize * prod(shape) for dtype, shape in header["arrays"])
            if file.tell() + array_bytes != file_size:
                raise ValueError(f"it has {file_size} bytes, but its header specifies {file.tell() + array_bytes}")
            arrays = [np.empty(shape, dtype) for dtype, shape in header["arrays"]]
            for chunk in (chunk for array in arrays for chunk in _split_into_chunks(array)):
                file.readinto(chunk)
                yield None
        return _deserialize_value(header["body"], arrays)
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        raise DamagedMessageError(
            f"A message between Slicer and its worker is damaged ({error}). Try again."
        ) from error
    finally:
        path.unlink(missing_ok=True)


def run_to_completion[T](coroutine: Coroutine[T]) -> T:
    """Return the result of a `coroutine` that does not wait for another process."""
    try:
        while True:
            next(coroutine)
    except StopIteration as stop:
        return stop.value


def _split_into_chunks(array: np.ndarray) -> list[memoryview]:
    data = array.reshape(-1).view(np.uint8).data
    return [data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES)]


def _serialize_value(value: Any, arrays: list[np.ndarray]) -> object:
    """Return `value` as JSON in which each object has one key, its type name. Arrays are appended to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | Set):
        return [_serialize_value(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _serialize_value(list(value), arrays)}
    if isinstance(value, Mapping):
        return {"dict": [_serialize_value([key, item], arrays) for key, item in value.items()]}
    if (cls := type(value)) in _SERIALIZABLE_TYPES.values():
        return {
            cls.__name__: {field.name: _serialize_value(getattr(value, field.name), arrays) for field in fields(value)}
        }
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(f"A {cls.__name__} cannot be sent to the worker. Pass a node, a path or a plain value.")


def _deserialize_value(value: object, arrays: list[np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_deserialize_value(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((type_name, content),) = value.items()
    if type_name == "array":
        return arrays[content]
    if type_name in ("tuple", "dict"):
        return (tuple if type_name == "tuple" else dict)(_deserialize_value(content, arrays))
    instance = _SERIALIZABLE_TYPES[type_name](
        **{key: _deserialize_value(item, arrays) for key, item in content.items()}
    )
    if not _has_valid_shapes(instance):
        raise ValueError(f"a {type_name} has an invalid matrix, or an array whose shape differs from its grid's")
    return instance


def _has_valid_shapes(instance: object) -> bool:
    """Return whether the arrays of `instance` match its grid. The kernels index them without bounds checks."""
    match instance:
        case Grid(shape=shape, index_to_lps=matrix):
            return len(shape) == 3 and all(isinstance(size, int) and size > 0 for size in shape) and _is_matrix(matrix)
        case Volume():
            return instance.array.shape == instance.grid.shape
        case Field():
            return instance.vectors.shape == (*instance.grid.shape, 3) and instance.vectors.dtype == np.float32
    return not isinstance(instance, Warp) or _is_matrix(instance.linear)


def _is_matrix(matrix: np.ndarray) -> bool:
    return matrix.shape == (4, 4) and bool(np.isfinite(matrix).all())
