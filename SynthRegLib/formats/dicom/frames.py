"""A common representation of an image plane: a single-frame file, or one frame of an enhanced object."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom.files import get_decoded_string, get_numbers, get_string
from SynthRegLib.formats.read_errors import make_truncation_error


@dataclass(frozen=True, eq=False)
class Frame:
    path: Path
    header: Dataset
    index: int
    """The zero-based frame index in the file."""
    functional_groups: tuple[Dataset, ...]
    """The per-frame and the shared functional groups. Empty for a single-frame image."""
    position: np.ndarray
    orientation: np.ndarray
    """The direction cosines of the image rows, followed by the direction cosines of the columns."""
    spacing_mm: np.ndarray
    """The row spacing and the column spacing, in that order."""
    shape: tuple[int, int]

    @property
    def axes(self) -> np.ndarray:
        """The LPS directions of (z, y, x) as columns, orthonormalized because the tag values are rounded."""
        x, y = self.orientation[:3], self.orientation[3:]
        z = np.cross(x, y)
        columns = np.column_stack([z, np.cross(z, x), x])
        return columns / np.linalg.norm(columns, axis=0)

    @property
    def rescale(self) -> tuple[float, float]:
        transformation = self.get_functional_group("PixelValueTransformationSequence")
        slope, intercept = get_numbers(transformation, "RescaleSlope"), get_numbers(transformation, "RescaleIntercept")
        return float(slope[0] if slope.any() else 1), float(intercept[0] if intercept.size else 0)

    def get_functional_group(self, sequence: str) -> Dataset:
        """Return this frame's item of the functional group `sequence`, or the header if there is none."""
        return _get_functional_group(self.header, self.functional_groups, sequence)

    def get_group_string(self, sequence: str, keyword: str) -> str:
        return get_decoded_string(self.get_functional_group(sequence).get(keyword))

    def has_same_geometry(self, other: "Frame") -> bool:
        """Return whether `other` has the same shape, orientation and pixel spacing, as slices of one volume do."""
        return bool(
            self.shape == other.shape
            and np.abs(self.orientation - other.orientation).max() < 1e-3
            and np.abs(self.spacing_mm - other.spacing_mm).max() <= 1e-3 * self.spacing_mm.min()
        )


def list_frames(header: Dataset, path: Path) -> list[Frame]:
    """Return the frames of `header` that have a position, an orientation and a pixel spacing."""
    label = f"The DICOM file {path}"
    shape, frame_count = (int(header.Rows), int(header.Columns)), int(get_string(header, "NumberOfFrames") or 1)
    limits.check_size(label, (shape[1], shape[0], frame_count))
    per_frame_groups, shared_groups = (
        header.get("PerFrameFunctionalGroupsSequence") or [],
        header.get("SharedFunctionalGroupsSequence"),
    )
    if per_frame_groups and len(per_frame_groups) != frame_count:
        raise make_truncation_error(
            label, f"it has functional groups for {len(per_frame_groups)} of its {frame_count} frames"
        )
    if frame_count > 1 and not per_frame_groups:
        return []
    frames = []
    for index in range(frame_count):
        functional_groups = (*([per_frame_groups[index]] if per_frame_groups else []), *(shared_groups or []))
        position = get_numbers(
            _get_functional_group(header, functional_groups, "PlanePositionSequence"), "ImagePositionPatient"
        )
        orientation = get_numbers(
            _get_functional_group(header, functional_groups, "PlaneOrientationSequence"), "ImageOrientationPatient"
        )
        spacing = get_numbers(_get_functional_group(header, functional_groups, "PixelMeasuresSequence"), "PixelSpacing")
        if (position.size, orientation.size, spacing.size) == (3, 6, 2):
            frames.append(Frame(path, header, index, functional_groups, position, orientation, spacing, shape))
    return frames


def check_geometry(frames: list[Frame], label: str) -> None:
    first = frames[0]
    limits.check_spacing(label, first.spacing_mm[::-1].tolist())
    limits.check_positions(label, np.array([frame.position for frame in frames]))
    if not 0.9 < np.linalg.norm(np.cross(first.orientation[:3], first.orientation[3:])) < 1.1:
        raise InputError(f"{label} has an image orientation that is not two orthogonal unit vectors. Export it again.")


def get_slice_thickness_mm(frame: Frame) -> float | None:
    """Return the declared slice spacing or thickness, a fallback for when the positions do not determine it."""
    measures = frame.get_functional_group("PixelMeasuresSequence")
    declared_mm = np.abs([*get_numbers(measures, "SpacingBetweenSlices"), *get_numbers(measures, "SliceThickness")])
    return next(
        (float(value) for value in declared_mm if limits.SPACING_RANGE_MM[0] <= value <= limits.SPACING_RANGE_MM[1]),
        None,
    )


def _get_functional_group(header: Dataset, functional_groups: tuple[Dataset, ...], sequence: str) -> Dataset:
    return next((items[0] for group in functional_groups if (items := group.get(sequence))), header)
