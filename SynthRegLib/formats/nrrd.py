"""Writes NRRD slice by slice, so that a small mask on a large grid needs no full-size array."""

import struct
import zlib
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import numpy as np

from SynthRegLib.grid.geometry import Grid

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x04\xff"
_FINAL_DEFLATE_BLOCK = b"\x03\x00"
_MAX_PENDING_SLICES = 8


def write_nrrd(
    path: Path,
    grid: Grid,
    fill_slice: np.ndarray,
    slices: Iterable[np.ndarray],
    fields: Mapping[str, str] | None = None,
) -> None:
    """Write `slices` as a gzip-encoded NRRD on `grid`, with the key-value pairs `fields` in its header.

    Each slice has the shape of `fill_slice`: (y, x) or (y, x, layers). `fill_slice` itself is compressed only once,
    however often it occurs in `slices`.
    """
    size, origin, spacing, direction = grid.get_sitk_geometry()
    dimension, layer_sizes = grid.dimension, list(fill_slice.shape[2:])
    axis_vectors = (np.reshape(direction, (dimension, dimension)) * spacing).T.tolist()
    header = {
        "type": {"float32": "float", "float64": "double"}.get(fill_slice.dtype.name, fill_slice.dtype.name),
        "dimension": dimension + len(layer_sizes),
        **({"space": "left-posterior-superior"} if dimension == 3 else {"space dimension": dimension}),
        "sizes": " ".join(map(str, layer_sizes + size)),
        "space directions": " ".join(["none"] * len(layer_sizes) + [_format_vector(vector) for vector in axis_vectors]),
        "kinds": " ".join(["list"] * len(layer_sizes) + ["domain"] * dimension),
        "endian": "little",
        "encoding": "gzip",
        "space origin": _format_vector(origin),
    }
    lines = ["NRRD0004", *(f"{key}: {value}" for key, value in header.items())]
    lines += [f"{key}:={_escape_field_value(value)}" for key, value in (fields or {}).items()]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode(errors="replace"))
        _write_gzip(file, fill_slice, slices)


def _format_vector(values: list[float]) -> str:
    return f"({','.join(map(repr, values))})"


def _escape_field_value(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n").translate(dict.fromkeys(b"\0\r\v\f", " "))


def _write_gzip(file: BinaryIO, fill_slice: np.ndarray, slices: Iterable[np.ndarray]) -> None:
    """Write one gzip stream of independent deflate blocks, which can be compressed in parallel and reused."""
    checksum = byte_count = 0
    pending_blocks: deque[Future[bytes]] = deque()
    file.write(_GZIP_HEADER)
    with ThreadPoolExecutor(_MAX_PENDING_SLICES) as pool:
        fill_block = pool.submit(_compress_block, fill_slice, 6)
        for plane in slices:
            voxels = np.ascontiguousarray(plane, fill_slice.dtype)
            pending_blocks.append(fill_block if plane is fill_slice else pool.submit(_compress_block, voxels, 1))
            checksum, byte_count = zlib.crc32(voxels.data, checksum), byte_count + voxels.nbytes
            if len(pending_blocks) > _MAX_PENDING_SLICES:
                file.write(pending_blocks.popleft().result())
        file.writelines(block.result() for block in pending_blocks)
    file.write(_FINAL_DEFLATE_BLOCK + struct.pack("<II", checksum, byte_count % 2**32))


def _compress_block(voxels: np.ndarray, level: int) -> bytes:
    compressor = zlib.compressobj(level, wbits=-zlib.MAX_WBITS)
    return compressor.compress(voxels.data) + compressor.flush(zlib.Z_SYNC_FLUSH)
