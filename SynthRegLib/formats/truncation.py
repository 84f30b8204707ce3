"""Rejects truncated image files, in the formats for which ITK would silently pad the missing data."""

import gzip
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

from SynthRegLib.formats.read_errors import make_truncation_error

_CHUNK_BYTES = 1 << 20
_MAX_DEFLATE_RATIO = 1032


def check_file_complete(path: Path, image_io: str, voxel_bytes: int, label: str) -> None:
    """Raise `InputError` if `path` lacks the `voxel_bytes` that its header declares, without allocating them."""
    if check := _CHECKS_BY_IMAGE_IO.get(image_io.removesuffix("ImageIO")):
        check(path, voxel_bytes, label)


def check_gzip(path: Path) -> None:
    """Verify the checksum of a .gz file. ITK stops after the last voxel, so it never reads the checksum."""
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as gzip_file:
            while gzip_file.read(_CHUNK_BYTES):
                pass


def read_file_start(path: Path, byte_count: int = _CHUNK_BYTES) -> bytes:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        return file.read(byte_count)


def _check_byte_count(actual_bytes: int, expected_bytes: int, label: str) -> None:
    if actual_bytes < expected_bytes:
        raise make_truncation_error(
            label, f"it has {max(actual_bytes, 0):,} of the {expected_bytes:,} bytes that its header declares"
        )


def _check_file_size(path: Path, expected_bytes: int, label: str) -> None:
    if path.suffix.lower() != ".gz":
        return _check_byte_count(path.stat().st_size, expected_bytes, label)
    with path.open("rb") as file:
        file.seek(-4, 2)
        # Compare gzip's ISIZE trailer with the expected size modulo 2**32.
        if int.from_bytes(file.read(), "little") == expected_bytes % 2**32:
            return None
    with gzip.open(path) as gzip_file:
        return _check_byte_count(gzip_file.seek(expected_bytes), expected_bytes, label)


def _check_metaimage(path: Path, voxel_bytes: int, label: str) -> None:
    file_start = read_file_start(path)
    data_file_match = re.search(rb"ElementDataFile *= *(.*?)\s*?(\n|$)", file_start)
    if not data_file_match:
        raise make_truncation_error(label, "its header has no ElementDataFile field")
    is_local = data_file_match[1].upper() == b"LOCAL"
    data_path, data_offset = (
        (path, data_file_match.end()) if is_local else (path.parent / data_file_match[1].decode(), 0)
    )
    header = file_start[: data_file_match.end()]
    if not data_path.is_file() or re.search(rb"BinaryData *= *F|HeaderSize", header, re.IGNORECASE):
        # ITK validates file lists, ASCII data and data files with a HeaderSize.
        return
    if not re.search(rb"CompressedData *= *T", header, re.IGNORECASE):
        _check_byte_count(data_path.stat().st_size - data_offset, voxel_bytes, label)
        return
    decompressor, actual_bytes = zlib.decompressobj(zlib.MAX_WBITS | 32), 0
    with data_path.open("rb") as file:
        file.seek(data_offset)
        while actual_bytes <= voxel_bytes and not decompressor.eof and (chunk := file.read(_CHUNK_BYTES // 16)):
            actual_bytes += len(decompressor.decompress(chunk))
    _check_byte_count(actual_bytes, voxel_bytes, label)


def _check_nrrd(path: Path, voxel_bytes: int, label: str) -> None:
    """Raise `InputError` if the NRRD file `path` is too small for `voxel_bytes`.

    ITK detects a truncated NRRD only after allocating the size that the header declares.
    """
    header = re.split(rb"\r?\n\r?\n", read_file_start(path), maxsplit=1)[0]
    if re.search(rb"^data ?file:", header, re.MULTILINE):
        return
    if re.search(rb"^encoding: *raw", header, re.MULTILINE):
        _check_byte_count(path.stat().st_size - len(header), voxel_bytes, label)
    elif path.stat().st_size * _MAX_DEFLATE_RATIO < voxel_bytes:
        raise make_truncation_error(label, f"it is too short for the {voxel_bytes:,} bytes that its header declares")


def _check_vtk(path: Path, voxel_bytes: int, label: str) -> None:
    file_start = read_file_start(path, 4096)
    data_marker = re.search(rb"^(LOOKUP_TABLE|COLOR_SCALARS|VECTORS|TENSORS).*\n", file_start, re.MULTILINE)
    if re.search(rb"^BINARY", file_start, re.MULTILINE):
        _check_file_size(path, (data_marker.end() if data_marker else 0) + voxel_bytes, label)
    elif data_marker and (point_count_match := re.search(rb"POINT_DATA +(\d+)", file_start)):
        with path.open("rb") as file:
            file.seek(data_marker.end())
            if sum(len(line.split()) for line in file) < int(point_count_match[1]):
                raise make_truncation_error(label, "it has fewer values than its header declares")


def _check_tiff(path: Path, voxel_bytes: int, label: str) -> None:
    """Traverse the linked list of image file directories, which ITK silently ends at the end of the file."""
    with path.open("rb") as file:
        byte_order = "<" if file.read(2) == b"II" else ">"

        def read_integer(format_code: str, offset: int) -> int:
            _check_byte_count(path.stat().st_size, offset + struct.calcsize(format_code), label)
            file.seek(offset)
            return int(struct.unpack(byte_order + format_code, file.read(struct.calcsize(format_code)))[0])

        count_format, entry_bytes, offset_format = ("Q", 20, "Q") if read_integer("H", 2) == 43 else ("H", 12, "I")
        visited_offsets, offset = {0}, read_integer(offset_format, struct.calcsize(offset_format))
        while offset not in visited_offsets:
            visited_offsets.add(offset)
            offset = read_integer(
                offset_format, offset + struct.calcsize(count_format) + entry_bytes * read_integer(count_format, offset)
            )


def _check_jpeg(path: Path, voxel_bytes: int, label: str) -> None:
    content = path.read_bytes()
    if content.rfind(b"\xff\xd9") < content.rfind(b"\xff\xda"):
        raise make_truncation_error(label, "it has no JPEG end-of-image marker")


_CHECKS_BY_IMAGE_IO: dict[str, Callable[[Path, int, str], None]] = {
    "Nifti": _check_file_size,
    "Meta": _check_metaimage,
    "Nrrd": _check_nrrd,
    "VTK": _check_vtk,
    "TIFF": _check_tiff,
    "JPEG": _check_jpeg,
    "Gipl": lambda path, voxel_bytes, label: _check_file_size(path, 256 + voxel_bytes, label),
    "MRC": lambda path, voxel_bytes, label: _check_file_size(path, 1024 + voxel_bytes, label),
    "BMP": lambda path, _, label: _check_file_size(path, int.from_bytes(read_file_start(path, 6)[2:], "little"), label),
}
