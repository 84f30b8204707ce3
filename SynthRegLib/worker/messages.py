"""The requests that the Slicer module sends to its worker, and their replies. It must not import numba."""

from typing import Any, TypedDict

import numpy as np

from SynthRegLib.contours.segment import Segment
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.patient_identity import PatientIdentity
from SynthRegLib.worker.protocol import Message, SegmentMessage, Transformed

type PointLists = list[list[list[float]]]
"""The fixed points and the moving points, in LPS millimetres."""


class StoredSettings(TypedDict, total=False):
    """How a result was computed. The scene stores these keys."""

    options: dict[str, str | float | None]
    model: str | None
    """The path of the site model."""
    record: dict[str, str | bool | None]
    """`RegistrationRecord.settings`."""
    seconds: float
    notes: list[str]


class StoredConstraints(TypedDict):
    """The constraints of a transform. The scene stores these keys."""

    pins: PointLists
    guides: list[str]
    """The names of the guiding contours."""
    guided: list[str]
    """`RegistrationRecord.guiding_names`."""


class ScanMessage(Message):
    volume: Volume | Transformed
    description: str
    modality: str
    patient: PatientIdentity


class ContourMessage(Message):
    """A segment on the CT, with the segment on the MR that it was propagated from, if there is one."""

    current: SegmentMessage
    source: SegmentMessage | None
    is_edited: bool


class ResultState(Message):
    """The part of a result that the scene stores, from which the worker can rebuild the rest."""

    warp: Warp
    rigid: Warp
    settings: StoredSettings
    modalities: list[str]
    roles: dict[str, str | None]
    pairs: dict[str, str | None]
    landmarks: PointLists | None
    constraints: StoredConstraints


class Measurements(Message):
    rows: list[dict[str, Any]]
    trust: dict[str, Any]
    notes: list[str]
    unpaired: list[list[str]]


class ProgressEvent(Message):
    stage: str
    fraction: float


class RigidEvent(Message):
    """The rigid stage has finished."""

    warp: Warp


class ErrorReply(Message):
    text: str
    is_input_error: bool = False


class Request[T](Message):
    """The worker sends any number of events, and then either a `T` or an `ErrorReply`."""


class DemoRequest(Request[dict[str, tuple[Volume, list[Segment], np.ndarray]]]):
    """Simulate a patient. The reply has the image, segments and landmarks of "CT" and of "MR"."""

    spacing_mm: float


class TrainRequest(Request[list[str]]):
    """Write a site model. The reply has a message for each excluded patient."""

    cohort_path: str
    output_path: str
    keywords: dict[str, Any]


class SynthesizeRequest(Request[tuple[Volume, str]]):
    """Apply a site model to `scan`. The reply has the synthetic image and its modality, "CT" or "MR"."""

    scan: ScanMessage
    model_path: str


class PropagateRequest(Request[list[Segment]]):
    """Resample `segments` onto `grid`, each through the transform of its shape."""

    segments: list[SegmentMessage]
    grid: Grid


class RegisterRequest(Request[ResultState]):
    """Register two scans. The result has no cache key until a `LookupRequest` assigns one."""

    scans: tuple[ScanMessage, ScanMessage]
    contours: list[SegmentMessage]
    reference: list[SegmentMessage]
    keywords: dict[str, Any]


class ResultRequest[T](Request[T]):
    """A request for the cached result whose key, from `SynthRegSlicer.result.Result.compute_cache_key`, is `key`."""

    key: str


class LookupRequest(ResultRequest[bool]):
    """Ask whether the result is cached. `is_new` first assigns `key` to the latest registration or refinement.

    The key contains a digest of Slicer's transform node, so it is only known once the scene has the transform.
    """

    is_new: bool


class ResumeRequest(ResultRequest[None]):
    """Rebuild a result that is not cached, with exactly the transforms of `state`."""

    scans: tuple[ScanMessage, ScanMessage]
    contours: list[SegmentMessage]
    state: ResultState


class RefineRequest(ResultRequest[tuple[Warp, StoredConstraints]]):
    """Apply more constraints. The refined result has no cache key until a `LookupRequest` assigns one."""

    pins: tuple[np.ndarray | str, ...]
    guides: list[str]
    previous_guides: list[str]


class WarpSegmentsRequest(ResultRequest[list[Segment]]):
    """Propagate `segments` from the MR with the result's transform."""

    segments: list[SegmentMessage]


class WarpSeriesRequest(ResultRequest[Volume]):
    scan: ScanMessage


class ImageRequest(ResultRequest[Volume | None]):
    name: str


class MeasureRequest(ResultRequest[Measurements]):
    """Replace the result's contours, and compute their metrics and verdicts."""

    contours: list[ContourMessage]
    reference: list[SegmentMessage]
    roles: dict[str, str | None]
    pairs: dict[str, str | None]


class ExportRequest(ResultRequest[list[str]]):
    """Write the result's files. The reply has notes on the DICOM objects that were not written."""

    output_directory: str
    dicom_sources: list[tuple[list[str], np.ndarray | None]]
    """For the CT and the MR: the DICOM files, and the world-to-local matrix if that transform is linear."""
    sign_off: dict[str, Any] | None
    series: dict[str, ScanMessage]
    dicom_seg: bool
    dicom_synthetic_ct: bool
    show_patient: bool
