"""Reads NIfTI-1, NIfTI-2 and Analyze 7.5 files with nibabel."""

import gzip
import re
from contextlib import suppress
from math import prod
from pathlib import Path

import nibabel
import numpy as np
from nibabel.spatialimages import HeaderDataError
from nibabel.volumeutils import array_from_file
from numpy.lib.recfunctions import structured_to_unstructured

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.image_file import ImageFile
from SynthRegLib.formats.read_errors import make_truncation_error
from SynthRegLib.formats.shear import is_sheared, is_within_rounding
from SynthRegLib.formats.truncation import check_file_complete, read_file_start
from SynthRegLib.grid.geometry import PATIENT_AXES, RAS_TO_LPS, Grid
from SynthRegLib.grid.volume import Volume

_MM_PER_UNIT_CODE = {1: 1000.0, 3: 0.001}
_HEADER_CLASSES: list[type[nibabel.AnalyzeHeader]] = [
    nibabel.Nifti2Header,
    nibabel.Nifti1Header,
    nibabel.Spm99AnalyzeHeader,
]


def read_nifti(path: Path, label: str) -> ImageFile:
    """Read a .nii file or a .hdr/.img pair, optionally gzipped. Axes after the third become channels."""
    header_path, data_path = (
        _find_paired_file(path, ".img", ".hdr", label),
        _find_paired_file(path, ".hdr", ".img", label),
    )
    header = _read_header(header_path, label)
    sizes, dtype = header.get_data_shape(), header.get_data_dtype()
    if not 2 <= header["dim"][0] <= 7 or min(sizes) < 1:
        raise make_truncation_error(label, f"its header states the size {sizes}")
    if dtype.kind == "c":
        raise InputError(f"{label} has the pixel type {dtype.name}. Convert it to real numbers.")
    limits.check_size(label, sizes)
    grid, alternative_grid, notes = _read_geometry(header, header_path, (*sizes, 1)[2::-1], label)
    offset = max(header.get_data_offset(), header.sizeof_hdr + 4 if header_path == data_path else 0)
    check_file_complete(data_path, "Nifti", offset + prod(sizes) * dtype.itemsize, label)
    with gzip.open(data_path) if data_path.suffix.lower() == ".gz" else data_path.open("rb") as file:
        values = array_from_file(sizes, dtype, file, offset, mmap=False).T
        file.seek(0, 2)  # gzip verifies its checksum at the end of the stream
    values = structured_to_unstructured(values) if dtype.names else _rescale_values(values, header)
    channels = np.moveaxis(values.reshape(prod(sizes[3:]), *grid.shape, -1), 0, -2).reshape(*grid.shape, -1)
    is_analyze = not isinstance(header, nibabel.Nifti1Header)
    return ImageFile(Volume(channels, grid), {}, notes, alternative_grid, is_analyze)


def _find_paired_file(path: Path, suffix: str, companion_suffix: str, label: str) -> Path:
    """Return the other file of a pair if `path` has `suffix`, and otherwise `path`. Equal compression is preferred."""
    match = re.fullmatch(rf"(.*)\{suffix}(\.gz)?", path.name, re.IGNORECASE)
    if not match:
        return path
    for compression in (match[2] or "", "", ".gz"):
        for extension in (companion_suffix, companion_suffix.upper()):
            if (companion := path.with_name(match[1] + extension + compression)).is_file():
                return companion
    raise InputError(f"{label} has no {match[1]}{companion_suffix} in the same directory. Copy both files of the pair.")


def _read_header(path: Path, label: str) -> nibabel.AnalyzeHeader:
    """Parse the header with nibabel's checks disabled, since they replace an invalid spacing with 1 mm."""
    header_bytes = read_file_start(path, nibabel.Nifti2Header.sizeof_hdr)
    for header_class in _HEADER_CLASSES:
        if header_class.may_contain_header(header_bytes):
            return header_class(header_bytes[: header_class.sizeof_hdr], check=False)
    raise make_truncation_error(label, "it has no complete NIfTI or Analyze header")


def _rescale_values(values: np.ndarray, header: nibabel.AnalyzeHeader) -> np.ndarray:
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope == 1 and not intercept):
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    scaled = np.multiply(values, slope, dtype=np.float64 if values.itemsize == 8 else np.float32)
    scaled += intercept or 0
    return scaled


def _read_geometry(
    header: nibabel.AnalyzeHeader, path: Path, shape: tuple[int, ...], label: str
) -> tuple[Grid, Grid | None, tuple[str, ...]]:
    """Return the grid, the grid that other software may use instead, and notes."""
    is_nifti = isinstance(header, nibabel.Nifti1Header)
    mm_per_unit = _MM_PER_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1.0) if is_nifti else 1.0
    # `pixdim` is a view of the header's array, not a copy.
    pixdim = header["pixdim"]
    pixdim[:4] = -1 if pixdim[0] < 0 else 1, *np.abs(pixdim[1:4])
    if shape[0] == 1 and not 0 < pixdim[3] < np.inf:
        pixdim[3] = pixdim[1]

    def build_grid(index_to_ras: np.ndarray) -> Grid:
        matrix = np.diag([*[mm_per_unit] * 3, 1]) @ RAS_TO_LPS @ index_to_ras
        if shape[0] == 1 and not matrix[:3, 2].any():
            matrix[:3, 2] = np.cross(matrix[:3, 0], matrix[:3, 1])
        return Grid(shape, matrix @ PATIENT_AXES)

    if isinstance(header, nibabel.Nifti1Header) and header["sform_code"] > 0:
        grid = build_grid(header.get_sform())
        limits.check_spacing(label, grid.spacing_mm[::-1][: 2 + (shape[0] > 1)].tolist())
        with suppress(ValueError, HeaderDataError):  # an invalid qform is ignored
            if header["qform_code"] > 0 and not is_within_rounding(grid, qform_grid := build_grid(header.get_qform())):
                distance_mm = np.linalg.norm(grid.get_corner_points() - qform_grid.get_corner_points(), axis=1).max()
                note = (
                    f"{label} has an sform and a qform that differ by up to {distance_mm:.1f} mm. The sform was used."
                )
                return grid, qform_grid, () if is_sheared(grid) else (note,)  # a qform cannot represent shear
        if (
            shape[0] > 1
            and not is_sheared(grid)
            and not np.allclose(grid.spacing_mm, mm_per_unit * pixdim[3:0:-1], 0.01)
        ):
            return grid, None, (f"{label} has an sform and a pixdim with different spacings. The sform was used.",)
        return grid, None, ()
    limits.check_spacing(label, (mm_per_unit * pixdim[1 : 3 + (shape[0] > 1)]).tolist())
    if isinstance(header, nibabel.Nifti1Header) and header["qform_code"] > 0:
        return build_grid(header.get_qform()), None, ()
    itk_grid = build_grid(RAS_TO_LPS @ np.diag([*pixdim[1:4], 1]))
    if is_nifti:
        return (
            itk_grid,
            None,
            (f"{label} has no sform or qform, so its axes were read as LPS. Check its left-right orientation.",),
        )
    if header["orient"].item() not in (b"", b"0"):
        raise InputError(
            f"{label} is an Analyze file whose orient code is not 0 (transverse, unflipped), and software disagrees "
            "on the other codes. Convert it to NIfTI with the program that wrote it."
        )
    note = f"{label} is an Analyze file, and was positioned by SPM's conventions. Check its left-right orientation."
    return build_grid(nibabel.Spm99AnalyzeImage.from_filename(path).affine), itk_grid, (note,)
