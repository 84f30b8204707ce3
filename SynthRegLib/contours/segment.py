"""The data types of a contoured structure."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from SynthRegLib.grid.volume import Volume
from SynthRegLib.patient_identity import PatientIdentity

TERMINOLOGY_TAG, RT_TYPE_TAG = "TerminologyEntry", "SynthReg.RTROIInterpretedType"
"""The Slicer segment tags that store `terminology` and `rt_type`, in the scene and in a .seg.nrrd file."""


@dataclass(frozen=True, eq=False)
class Marker:
    """A point or an open polyline, such as a seed or a needle. It is transformed as coordinates, not as voxels."""

    geometric_type: str
    """DICOM's POINT, OPEN_PLANAR or OPEN_NONPLANAR."""
    points: np.ndarray
    """LPS coordinates of shape (n, 3)."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Segment:
    """One contoured structure. The segments in a list may overlap, be empty or have duplicate names."""

    name: str
    mask: Volume
    """A boolean volume on a separate grid, cropped to the structure (`Volume.crop_to_nonzero`)."""
    coverage: Volume | None = None
    """Subvoxel coverage, if known: float32 from 0 to 1, with the surface at 0.5, on the lattice of `mask`."""
    color: tuple[float, float, float] | None = None
    """The red, green and blue components, from 0 to 1."""
    terminology: str = ""
    """The segment's terminology, in the format of Slicer's TerminologyEntry tag."""
    rt_type: str = ""
    """DICOM's RT ROI Interpreted Type, such as ORGAN or GTV."""
    role: str | None = None
    """The organ role in the registration: prostate, bladder or rectum. With None it does not affect the transform."""
    patient: PatientIdentity = field(default_factory=PatientIdentity)
    """The patient identity in the source DICOM object."""
    source_file: Path | None = field(default=None, repr=False)
    """The path of the source file, if any."""
    notes: tuple[str, ...] = ()
    """Messages for the user about how the segment was read. They contain no path."""
    markers: tuple[Marker, ...] = ()
    is_marker_only: bool = False
    """Whether the segment has no closed contour, so that `mask` only indicates the marker positions."""

    def map_markers(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Segment":
        """Return a copy with `transform` applied to the marker points only."""
        return replace(self, markers=tuple(replace(marker, points=transform(marker.points)) for marker in self.markers))
