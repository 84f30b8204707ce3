"""Checks which DICOM objects can reference a pair of series with existing UIDs and consistent frames of reference."""

from SynthRegLib.formats.dicom.files import get_string
from SynthRegLib.formats.dicom.series import DicomSeries


def find_missing_uid(series: DicomSeries) -> str:
    """Return the name of the first UID that a reference to `series` requires and it lacks, or an empty string."""
    uids = {
        "Frame of Reference UID": series.frame_uid,
        "Study Instance UID": get_string(series.header, "StudyInstanceUID"),
        "Series Instance UID": series.series_uid,
        "SOP Instance UID": all(image.instance_uid for image in series.slices),
    }
    return next((name for name, value in uids.items() if not value), "")


def get_export_ineligibility_reason(fixed: DicomSeries) -> str:
    """Return the reason why no DICOM object can reference `fixed`, or an empty string."""
    if uid := find_missing_uid(fixed):
        return (
            f"No DICOM can be written: the fixed scan has no {uid}, so a planning system could not associate "
            "contours with its slices. Export it again with that attribute, which an anonymizer may have removed."
        )
    return ""


def get_registration_ineligibility_reason(fixed: DicomSeries, moving: DicomSeries) -> str:
    """Return the reason why no registration object can relate `fixed` to `moving`, or an empty string."""
    if uid := find_missing_uid(moving):
        cause = f"the moving scan has no {uid}"
    elif fixed.frame_uid == moving.frame_uid:
        cause = "both scans have the same Frame of Reference UID, and a frame cannot be registered to itself"
    else:
        return ""
    return f"No DICOM registration object is written, since {cause}. Import the warped series, dicom/warped, instead."
