"""Reads a DICOM series as a volume that preserves the position of every slice."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom.files import (
    get_sop_class,
    get_string,
    get_transfer_syntax,
    read_patient_identity,
    suppress_pydicom_warnings,
)
from SynthRegLib.formats.dicom.frames import Frame, check_geometry, get_slice_thickness_mm
from SynthRegLib.formats.dicom.pixels import read_voxels
from SynthRegLib.formats.dicom.stacks import compute_slice_offsets_mm, select_stack
from SynthRegLib.formats.slice_resampling import (
    compute_regular_offsets,
    get_position_tolerance_mm,
    interpolate_slices,
    remove_slice_shear,
)
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.patient_identity import PatientIdentity

_MAX_INTERPOLATED_GAP_MM = 20.0
_LOSSY_METHOD_BY_SYNTAX = {
    uid.JPEGBaseline8Bit: "ISO_10918_1",
    uid.JPEGExtended12Bit: "ISO_10918_1",
    uid.JPEGLSNearLossless: "ISO_14495_1",
    uid.JPEG2000: "ISO_15444_1",
    uid.JPEG2000MC: "ISO_15444_1",
    uid.HTJ2K: "ISO_15444_15",
}


@dataclass(frozen=True)
class SliceReference:
    """The identifiers with which another object references one source slice."""

    class_uid: str
    instance_uid: str
    frame_number: int | None
    """The one-based frame number in a multi-frame object, else None."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DicomSeries:
    header: Dataset
    """The header of the first slice, which supplies the patient and study attributes."""
    patient: PatientIdentity
    modality: str
    frame_uid: str
    series_uid: str
    slices: tuple[SliceReference, ...]
    positions: np.ndarray
    """The LPS position of each slice's first pixel, in ascending order along the volume's z axis."""
    files: tuple[Path, ...]
    lossy_compression: dict[str, str] = field(default_factory=dict)
    """The Lossy Image Compression attributes by keyword, with backslashes between values. Empty if lossless."""

    def get_slice_z_indices(self, grid: Grid) -> np.ndarray:
        """Return the continuous z index of each slice in `grid`."""
        return grid.get_continuous_indices(self.positions)[:, 0]


def read_series(
    source: Path | list[Path], label: str, series_selector: str | None = None
) -> tuple[Volume, DicomSeries, tuple[str, ...]]:
    """Return the volume, the metadata of its source slices, and notes on any resampling to a regular grid."""
    with suppress_pydicom_warnings():
        frames = select_stack(source, label, series_selector).frames
        check_geometry(frames, label)
        volume, notes = _assemble_volume(frames, label)
        header = frames[0].header
        series = DicomSeries(
            header=header,
            patient=read_patient_identity(header),
            modality=get_string(header, "Modality"),
            frame_uid=get_string(header, "FrameOfReferenceUID"),
            series_uid=get_string(header, "SeriesInstanceUID"),
            slices=tuple(
                SliceReference(
                    str(get_sop_class(frame.header)),
                    get_string(frame.header, "SOPInstanceUID"),
                    frame.index + 1 if frame.functional_groups else None,
                )
                for frame in frames
            ),
            positions=np.array([frame.position for frame in frames]),
            files=tuple(dict.fromkeys(frame.path for frame in frames)),
            lossy_compression=_read_lossy_compression(frames),
        )
    return volume, series, notes


def _read_lossy_compression(frames: list[Frame]) -> dict[str, str]:
    """Return the lossy compression attributes of the slice that has the largest number of them.

    They come from a single slice, because ratios and methods must correspond in order.
    """
    candidates: list[dict[str, str]] = [{}]
    for header in {frame.path: frame.header for frame in frames}.values():
        syntax_method = _LOSSY_METHOD_BY_SYNTAX.get(get_transfer_syntax(header), "")
        if syntax_method or get_string(header, "LossyImageCompression") == "01":
            attributes = {
                "LossyImageCompression": "01",
                "LossyImageCompressionRatio": get_string(header, "LossyImageCompressionRatio"),
                "LossyImageCompressionMethod": get_string(header, "LossyImageCompressionMethod") or syntax_method,
            }
            candidates.append({keyword: value for keyword, value in attributes.items() if value})
    return max(candidates, key=len)


def _assemble_volume(frames: list[Frame], label: str) -> tuple[Volume, tuple[str, ...]]:
    first = frames[0]
    offsets_mm = compute_slice_offsets_mm(frames)
    gaps_mm = np.diff(offsets_mm)
    if gaps_mm.size and gaps_mm.max() > max(_MAX_INTERPOLATED_GAP_MM, 2.5 * np.median(gaps_mm)):
        raise InputError(
            f"{label} has a gap of {gaps_mm.max():.0f} mm after {frames[gaps_mm.argmax()].path.name}, and a "
            f"median slice spacing of {np.median(gaps_mm):.3g} mm: too many slices are missing to interpolate. "
            "Copy or export the complete series."
        )
    regular_offsets_mm = compute_regular_offsets(offsets_mm)
    in_plane_mm = (np.array([frame.position for frame in frames]) - first.position) @ first.axes[:, 1:]
    in_plane_mm *= np.abs(in_plane_mm).max(axis=0) > get_position_tolerance_mm(first.spacing_mm.min())
    in_plane_pixels = np.round((in_plane_mm - in_plane_mm.min(axis=0)) / first.spacing_mm, 2)
    matrix = np.eye(4)
    step_mm = regular_offsets_mm[1] - regular_offsets_mm[0] if gaps_mm.size else get_slice_thickness_mm(first) or 1.0
    matrix[:3, :3] = first.axes * [step_mm, *first.spacing_mm]
    matrix[:3, 3] = first.position + first.axes[:, 1:] @ in_plane_mm.min(axis=0)
    grid = Grid(
        (len(regular_offsets_mm), *(np.ceil(in_plane_pixels.max(axis=0)).astype(int) + first.shape).tolist()), matrix
    )
    limits.check_grid(label, grid)

    voxels, notes = read_voxels(frames), []
    if in_plane_pixels.any():
        voxels = remove_slice_shear(voxels, in_plane_pixels)
        tilt_degrees = np.degrees(np.arctan2(np.linalg.norm(np.ptp(in_plane_mm, axis=0)), gaps_mm.sum()))
        notes.append(
            f"{label} has a gantry tilt of {tilt_degrees:.1f} degrees. Each slice was kept at its true position."
        )
    if len(regular_offsets_mm) != len(offsets_mm) or np.abs(
        regular_offsets_mm - offsets_mm
    ).max() > get_position_tolerance_mm(step_mm):
        voxels = interpolate_slices(voxels, offsets_mm, regular_offsets_mm)
        notes.append(
            f"{label} has a non-uniform slice spacing of {gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm, or "
            f"missing slices. Each slice was kept at its true position, and planes {step_mm:.3g} mm apart were "
            "interpolated between them."
        )
    return Volume(voxels, grid), tuple(notes)
