"""Reads a scan from any supported source, and validates it for registration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.images import convert_single_slice_to_2d, convert_to_volume, is_dicom, read_image
from SynthRegLib.formats.read_errors import AnyPath, require_existing_path, translate_read_errors
from SynthRegLib.formats.shear import is_sheared, measure_shear_degrees, resample_to_orthogonal_grid
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.patient_identity import LabelledIdentity, PatientIdentity

if TYPE_CHECKING:
    from SynthRegLib.formats.dicom.series import DicomSeries

# The RGB weights of luma, from ITU-R BT.709.
_LUMA_WEIGHTS = np.array([0.2126, 0.7152, 0.0722], np.float32)


@dataclass(frozen=True, eq=False)
class Scan:
    volume: Volume
    label: str
    """The scan's name in messages, capitalized for the start of a sentence."""
    modality: str = "auto"
    """From the DICOM Modality tag: "ct", "mr" or "other". It is "auto" without that tag."""
    dicom: DicomSeries | None = None
    """The source series, which exported DICOM objects reference. None for a single slice, which is a 2D image."""
    patient: PatientIdentity = field(default_factory=PatientIdentity)
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    """Warnings for the user, such as a missing slice."""
    header_grids: tuple[Grid, Grid] | None = None
    """The grid that was read and the `ImageFile.alternative_grid`, if the file has both."""

    @property
    def inline_label(self) -> str:
        """`label` with a lower-case initial, for use inside a sentence."""
        return self.label[:1].lower() + self.label[1:]

    @property
    def labelled_identity(self) -> LabelledIdentity:
        return self.label, self.patient


def read_scan(
    source: sitk.Image | Volume | AnyPath | Sequence[AnyPath], description: str = "CT", series: str | None = None
) -> Scan:
    """Read a scan from an image, an image file, a DICOM directory, a list of DICOM files, or one file of a series.

    `description` names the input in messages. `series` selects a DICOM series by number, description or UID. An
    in-memory image is not copied.
    """
    label = f"The {description}"
    if isinstance(source, sitk.Image):
        scan = Scan(convert_to_volume(source, label), label)
    elif isinstance(source, Volume):
        limits.check_grid(label, source.grid)
        scan = Scan(source, label)
    elif isinstance(source, list | tuple) and source:
        files = [require_existing_path(file, f"{description} file")[0] for file in source]
        scan = _read_dicom_scan(files, f"{label} in {files[0].parent}", series)
    else:
        path, label = require_existing_path(source, description)
        with translate_read_errors(label):
            if path.is_dir() or is_dicom(path):
                scan = _read_dicom_scan(path, label, series)
            else:
                scan = _read_image_scan(path, label)
    volume = convert_single_slice_to_2d(_convert_to_greyscale(scan.volume, scan.label))
    _validate_scan(volume, scan.label)
    return replace(scan, volume=volume, dicom=scan.dicom if volume.grid.dimension == 3 else None)


def _read_image_scan(path: Path, label: str) -> Scan:
    image = read_image(path, label)
    volume, notes = image.volume, image.notes
    if volume.array.ndim == 3 and volume.grid.shape[0] > 1 and is_sheared(volume.grid):
        notes += (
            f"{label} has axes that are sheared by {measure_shear_degrees(volume.grid):.2g} degrees, as by a gantry "
            "tilt. It was resampled onto an orthogonal grid, with each voxel at its true position.",
        )
        volume = resample_to_orthogonal_grid(volume, label)
    grids = (image.volume.grid, image.alternative_grid) if image.alternative_grid else None
    return Scan(volume, label, files=(path,), notes=notes, header_grids=grids)


def _read_dicom_scan(source: Path | list[Path], label: str, series_selector: str | None) -> Scan:
    from SynthRegLib.formats.dicom.series import read_series

    with translate_read_errors(label):
        volume, series, notes = read_series(source, label, series_selector)
    modality = {"CT": "ct", "MR": "mr", "": "auto"}.get(series.modality, "other")
    return Scan(volume, label, modality, series, series.patient, series.files, notes)


def _convert_to_greyscale(volume: Volume, label: str) -> Volume:
    if volume.array.ndim == 3:
        return volume
    channel_count = volume.array.shape[3]
    # The image is 2D greyscale or RGB, with or without an alpha channel.
    if volume.grid.shape[0] == 1 and channel_count <= 4:
        return volume.with_array(volume.array[..., :3] @ _LUMA_WEIGHTS if channel_count > 2 else volume.array[..., 0])
    raise InputError(
        f"{label} has {channel_count} time points or channels, but only one can be registered. Save one of them as a "
        "separate image."
    )


def _validate_scan(volume: Volume, label: str) -> None:
    """Reject a volume that is too thin or constant."""
    sizes = volume.grid.get_sitk_geometry()[0]
    if min(sizes) < limits.MIN_AXIS_VOXELS:
        raise InputError(
            f"{label} is too thin to register: it has {' x '.join(map(str, sizes))} voxels, and each axis needs at "
            f"least {limits.MIN_AXIS_VOXELS}. Use the uncropped scan."
        )
    extrema: set[float] = set()
    for plane in volume.array:
        values = plane[np.isfinite(plane)]
        extrema.update((values.min(), values.max()) if values.size else ())
        if len(extrema) > 1:
            return
    detail = f"every voxel is {float(extrema.pop()):g}" if extrema else "no voxel has a finite value"
    raise InputError(f"{label} is constant: {detail}, so it cannot be registered. Check that it is the intended image.")
