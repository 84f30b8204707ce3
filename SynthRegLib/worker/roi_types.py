"""Reads each structure's RT ROI Interpreted Type from its RTSTRUCT file, since SlicerRT does not load it."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom import files
from SynthRegLib.worker.protocol import SegmentMessage


def get_typed_label(message: SegmentMessage) -> Segment:
    """Return the label of `message`, with the type from its RTSTRUCT unless it already has one."""
    return replace(message.label, rt_type=find_roi_type(message) or "")


def find_roi_type(message: SegmentMessage) -> str | None:
    """Return the type of `message`: empty if its source has none, and None if its source cannot be read."""
    source, label = message.roi_source, message.label
    if label.rt_type or source is None:
        return label.rt_type
    try:
        rois = _read_rois(Path(source.path), Path(source.path).stat().st_mtime_ns) if source.path else []
    except (InputError, OSError, ValueError):
        return None
    key = label.name if source.number is None else source.number
    return next((rt_type for number, name, rt_type in rois if key in (number, name)), None)


@lru_cache(maxsize=8)
def _read_rois(path: Path, _modified_ns: int) -> list[tuple[int, str, str]]:
    """Return the number, name and type of each ROI. `_modified_ns` only invalidates the cache."""
    with files.suppress_pydicom_warnings():
        header = files.read_header(path)
        types = {
            int(files.get_string(item, "ReferencedROINumber")): files.get_string(item, "RTROIInterpretedType")
            for item in header.get("RTROIObservationsSequence") or []
        }
        rois = {int(files.get_string(roi, "ROINumber")): roi for roi in header.get("StructureSetROISequence") or []}
        return [
            (number, files.get_decoded_string(roi.get("ROIName")), types.get(number, ""))
            for number, roi in rois.items()
        ]
