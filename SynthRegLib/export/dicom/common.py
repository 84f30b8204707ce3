"""Attributes common to all exported objects: the fixed scan's patient, study and frame, and slice references."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import numpy as np
from pydicom.uid import generate_uid

from SynthRegLib import __version__
from SynthRegLib.export.dicom.encoding import Item, sanitize_text
from SynthRegLib.export.dicom.text_encoding import get_required_character_set, read_stored_bytes
from SynthRegLib.formats.dicom.files import get_string
from SynthRegLib.formats.dicom.series import DicomSeries, SliceReference
from SynthRegLib.formats.dicom.terminology import Code
from SynthRegLib.grid.geometry import Grid

_REQUIRED_COPIED_KEYWORDS = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
    "AccessionNumber",
    "PositionReferenceIndicator",
)
_OPTIONAL_COPIED_KEYWORDS = ("IssuerOfPatientID", "StudyDescription")


def create_uid() -> str:
    return str(generate_uid(prefix=None))


def create_object(fixed: DicomSeries, class_uid: str, modality: str, series_number: int, description: str) -> Item:
    """Return the common attributes of the first instance of a new series in the study of `fixed`."""
    date, time = datetime.now().strftime("%Y%m%d %H%M%S").split()
    copied = {
        keyword: read_stored_bytes(fixed.header, keyword)
        for keyword in (*_REQUIRED_COPIED_KEYWORDS, *_OPTIONAL_COPIED_KEYWORDS)
    }
    return {
        **{keyword: value for keyword, value in copied.items() if value or keyword in _REQUIRED_COPIED_KEYWORDS},
        "SpecificCharacterSet": get_required_character_set(fixed.header, copied.values()),
        "StudyID": copied["StudyID"][:16],
        "FrameOfReferenceUID": fixed.frame_uid,
        "SOPClassUID": class_uid,
        "SOPInstanceUID": create_uid(),
        "InstanceCreationDate": date,
        "InstanceCreationTime": time,
        "InstanceNumber": 1,
        "Modality": modality,
        "SeriesInstanceUID": create_uid(),
        "SeriesNumber": series_number,
        "SeriesDescription": sanitize_text(description),
        "SeriesDate": date,
        "SeriesTime": time,
        "Manufacturer": "SynthReg",
        "ManufacturerModelName": "SynthReg",
        "DeviceSerialNumber": "0",
        "SoftwareVersions": __version__,
    }


def make_content_timestamps(attributes: Item) -> Item:
    return {"ContentDate": attributes["SeriesDate"], "ContentTime": attributes["SeriesTime"]}


def make_code_sequence(code: Code | None, **extra_attributes: object) -> list[Item] | None:
    if code is None:
        return None
    scheme, value, meaning = code
    value_keyword = "CodeValue" if len(value.encode()) <= 16 else "LongCodeValue"
    item = {
        "CodingSchemeDesignator": sanitize_text(scheme, 16),
        value_keyword: sanitize_text(value),
        "CodeMeaning": sanitize_text(meaning),
    }
    return [item | extra_attributes]


def get_image_orientation(grid: Grid) -> np.ndarray:
    return grid.axes.T[[2, 1]].round(12)


def make_pixel_module(grid: Grid, bits: int, is_signed: bool) -> Item:
    return {
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(is_signed),
    }


def make_image_reference(image: SliceReference) -> Item:
    return {**_make_instance_reference(image), "ReferencedFrameNumber": image.frame_number}


def list_instance_references(series: DicomSeries) -> list[Item]:
    """Return one reference per SOP instance of `series`."""
    return [
        _make_instance_reference(image) for image in {image.instance_uid: image for image in series.slices}.values()
    ]


def make_common_instance_references(fixed: DicomSeries, other_series: Sequence[DicomSeries] = ()) -> Item:
    """Return the Common Instance Reference module, which lists the series of other studies separately."""
    studies = defaultdict(list)
    for series in {series.series_uid: series for series in (fixed, *other_series)}.values():
        references = {
            "SeriesInstanceUID": series.series_uid,
            "ReferencedInstanceSequence": list_instance_references(series),
        }
        studies[get_string(series.header, "StudyInstanceUID")].append(references)
    fixed_study_series = studies.pop(get_string(fixed.header, "StudyInstanceUID"))
    other_studies = [
        {"StudyInstanceUID": study_uid, "ReferencedSeriesSequence": references}
        for study_uid, references in studies.items()
    ]
    return {
        "ReferencedSeriesSequence": fixed_study_series,
        "StudiesContainingOtherReferencedInstancesSequence": other_studies or None,
    }


def _make_instance_reference(image: SliceReference) -> Item:
    return {"ReferencedSOPClassUID": image.class_uid, "ReferencedSOPInstanceUID": image.instance_uid}
