"""Reads the NRRD and MetaImage header fields that ITK ignores."""

import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from SynthRegLib.errors import InputError
from SynthRegLib.formats.truncation import read_file_start
from SynthRegLib.formats.units import get_mm_per_unit

_OPPOSITE_DIRECTIONS = str.maketrans("LRPASI", "RLAPIS")
_NRRD_TIME_SPACE_SIGNS = {
    "rast": (-1, -1, 1),
    "right-anterior-superior-time": (-1, -1, 1),
    "last": (1, -1, 1),
    "left-anterior-superior-time": (1, -1, 1),
}


def read_header_scale(path: Path, reader: sitk.ImageFileReader, label: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return the factors that convert ITK's x, y and z for this file to LPS millimetres, and notes."""
    if reader.GetImageIO() == "NrrdImageIO":
        return _read_nrrd_scale(_read_fields(path, r"\n\r?\n", ": "), label)
    if reader.GetImageIO() == "MetaImageIO":
        fields = _read_metaimage_fields(path)
        scale = np.full(3, get_mm_per_unit(fields.get("distanceunits", ""), label))
        return scale, _check_anatomical_orientation(fields, reader.GetDirection(), label)
    return np.ones(3), ()


def apply_intensity_function(path: Path, reader: sitk.ImageFileReader, values: np.ndarray) -> np.ndarray:
    """Return `values` rescaled by a MetaImage's slope and offset, or unchanged for any other format."""
    fields = _read_metaimage_fields(path) if reader.GetImageIO() == "MetaImageIO" else {}
    slope = np.float32(fields.get("elementtointensityfunctionslope", 1))
    offset = np.float32(fields.get("elementtointensityfunctionoffset", 0))
    return values if slope == 1 and offset == 0 else values * slope + offset


def _read_metaimage_fields(path: Path) -> dict[str, str]:
    return _read_fields(path, "ElementDataFile", "=")


def _read_fields(path: Path, end_pattern: str, separator: str) -> dict[str, str]:
    header = re.split(end_pattern, read_file_start(path).decode(errors="replace"), maxsplit=1)[0]
    lines = (line.partition(separator) for line in header.splitlines())
    return {key.replace(" ", "").lower(): value.strip() for key, _, value in lines}


def _read_nrrd_scale(fields: dict[str, str], label: str) -> tuple[np.ndarray, tuple[str, ...]]:
    units = re.findall(r'"([^"]*)"', fields.get("spaceunits", ""))
    if not units and "spacedirections" not in fields:  # per-axis units belong to `spacings`
        axes = zip(re.findall(r'"([^"]*)"', fields.get("units", "")), fields.get("spacings", "").split(), strict=False)
        units = [unit for unit, spacing in axes if spacing.lower() != "nan"]
    scale = np.array([get_mm_per_unit(unit, label) for unit in (units + units[-1:] * 2 or [""] * 3)[:3]])
    space = fields.get("space", "").lower().replace(" ", "-")
    if space.startswith(("scanner", "3d")):
        note = (
            f"{label} has the space {space!r}, which is not anatomical. It was read as LPS: check its left-right "
            "orientation."
        )
        return scale, (note,)
    return scale * _NRRD_TIME_SPACE_SIGNS.get(space, 1), ()


def _check_anatomical_orientation(fields: dict[str, str], direction: tuple[float, ...], label: str) -> tuple[str, ...]:
    """Return a note if AnatomicalOrientation contradicts `direction`. Reject a non-default one without a matrix.

    MetaIO's letters name the side where each axis starts, but other writers name the side that it points to.
    """
    orientation = fields.get("anatomicalorientation", "").upper()
    if len(direction) != 9 or not re.fullmatch("[LRPASI]{3}", orientation):
        return ()
    if not fields.keys() & {"transformmatrix", "orientation", "rotation"} and orientation != "RAI":
        raise InputError(
            f"{label} states AnatomicalOrientation = {orientation} and no TransformMatrix. Software disagrees on the "
            "meaning of those letters, so add a TransformMatrix to its header."
        )
    axes = sitk.DICOMOrientImageFilter.GetDirectionCosinesFromOrientation(orientation.translate(_OPPOSITE_DIRECTIONS))
    if (np.multiply(axes, direction).reshape(3, 3).sum(axis=0) > 0.5).all():
        return ()
    return (
        f"{label} has a TransformMatrix that contradicts AnatomicalOrientation = {orientation}. The matrix was used.",
    )
