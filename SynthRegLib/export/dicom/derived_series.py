"""Derived image series in the fixed scan's study and frame: the warped scan, and the synthetic CT."""

from collections.abc import Iterator

import numpy as np
from pydicom import uid

from SynthRegLib.export.dicom import common
from SynthRegLib.export.dicom.encoding import Item
from SynthRegLib.export.status import ExportStatus
from SynthRegLib.formats.dicom.files import get_decoded_string, get_numbers, get_string
from SynthRegLib.formats.dicom.series import DicomSeries
from SynthRegLib.grid.volume import Volume

_NON_DOSIMETRIC_WARNING = "CT - NOT A SCAN - NOT FOR DOSE CALCULATION"
_MIN_GREY_LEVELS = 200
_SECONDARY_CAPTURE_MODULE = {"ConversionType": "WSD", "RescaleType": "US", "PatientOrientation": ""}


def make_warped_series(volume: Volume, fixed: DicomSeries, moving: DicomSeries, status: ExportStatus) -> Iterator[Item]:
    if moving.modality == "CT":
        attributes = _make_non_dosimetric_ct(fixed, 9005, "WARPED", status)
    else:
        description = f"SynthReg warped {get_decoded_string(moving.header.get('SeriesDescription')) or moving.modality}"
        class_and_modality = (
            (uid.MRImageStorage, "MR") if moving.modality == "MR" else (uid.SecondaryCaptureImageStorage, "OT")
        )
        attributes = common.create_object(fixed, *class_and_modality, 9005, description)
        attributes |= {"ImageType": "DERIVED\\SECONDARY\\OTHER", "ImageComments": status.summary}
        attributes |= _make_mr_module(moving) if moving.modality == "MR" else _SECONDARY_CAPTURE_MODULE
    derivation = f"Series {moving.series_uid}, resampled through an automatic registration."
    return _generate_slices(
        volume, attributes | {"DerivationDescription": derivation} | moving.lossy_compression, fixed
    )


def make_synthetic_series(
    volume: Volume, fixed: DicomSeries, moving: DicomSeries | None, status: ExportStatus
) -> Iterator[Item]:
    attributes = _make_non_dosimetric_ct(fixed, 9006, "SYNTHETIC", status)
    derivation = "Predicted from an MR, only to guide a registration. No X-rays were measured."
    return _generate_slices(
        volume,
        attributes
        | {"DerivationDescription": derivation}
        | fixed.lossy_compression
        | (moving.lossy_compression if moving else {}),
        fixed,
    )


def _make_non_dosimetric_ct(fixed: DicomSeries, series_number: int, image_type: str, status: ExportStatus) -> Item:
    """Return CT attributes with RescaleType US (unspecified), so that the values are not read as Hounsfield units."""
    return common.create_object(
        fixed, uid.CTImageStorage, "CT", series_number, f"{image_type} {_NON_DOSIMETRIC_WARNING}"
    ) | {
        "ImageType": f"DERIVED\\SECONDARY\\AXIAL\\{image_type}",
        "ImageComments": f"{image_type} {_NON_DOSIMETRIC_WARNING}. {status.summary}",
        "RescaleType": "US",
        "KVP": "",
        "AcquisitionNumber": "",
    }


def _make_mr_module(moving: DicomSeries) -> Item:
    header = moving.header
    sequence = get_string(header, "ScanningSequence") or "RM"
    return {
        "ScanningSequence": sequence,
        "SequenceVariant": get_string(header, "SequenceVariant") or "NONE",
        "ScanOptions": "",
        "MRAcquisitionType": get_string(header, "MRAcquisitionType"),
        "RepetitionTime": get_numbers(header, "RepetitionTime"),
        "EchoTime": get_numbers(header, "EchoTime"),
        "EchoTrainLength": get_string(header, "EchoTrainLength"),
        "InversionTime": get_numbers(header, "InversionTime") if "IR" in sequence else None,
    }


def _generate_slices(volume: Volume, attributes: Item, fixed: DicomSeries) -> Iterator[Item]:
    """Yield one image per slice of `volume`, omitting leading and trailing slices of constant value."""
    grid, array = volume.grid, volume.array
    slice_minima, slice_maxima = (
        np.nan_to_num(ufunc.reduce(array, axis=(1, 2)).astype(float), posinf=0, neginf=0)
        for ufunc in (np.fmin, np.fmax)
    )
    min_value, max_value = float(slice_minima.min()), float(slice_maxima.max())
    is_signed = min_value < 0
    min_stored, max_stored = (-(2**15), 2**15 - 1) if is_signed else (0, 2**16 - 1)
    fits_unscaled = (
        min_stored <= min_value
        and max_value <= max_stored
        and (max_value - min_value >= _MIN_GREY_LEVELS or max_value == min_value)
    )
    slope = 1.0 if fits_unscaled else float(f"{1.01 * max(max_value, -min_value) / max_stored:.3g}")
    attributes = attributes | {
        **common.make_content_timestamps(attributes),
        **common.make_pixel_module(grid, bits=16, is_signed=is_signed),
        "Laterality": get_string(fixed.header, "Laterality"),
        "PatientPosition": get_string(fixed.header, "PatientPosition"),
        "ImageOrientationPatient": common.get_image_orientation(grid),
        "PixelSpacing": grid.spacing_mm[1:],
        "SliceThickness": grid.spacing_mm[0],
        "WindowCenter": round((min_value + max_value) / 2 / slope) * slope,
        "WindowWidth": max(max_value - min_value, 1),
    }
    if slope != 1 or "RescaleType" in attributes:
        attributes |= {"RescaleSlope": slope, "RescaleIntercept": 0}
    nonuniform_indices = (
        np.flatnonzero(slice_maxima > slice_minima) if np.any(slice_maxima > slice_minima) else np.arange(len(array))
    )
    for instance_number, z in enumerate(range(nonuniform_indices[0], nonuniform_indices[-1] + 1), 1):
        stored = np.nan_to_num(np.rint(array[z] / np.float32(slope)), copy=False).clip(min_stored, max_stored)
        yield attributes | {
            "SOPInstanceUID": common.create_uid(),
            "InstanceNumber": instance_number,
            "ImagePositionPatient": grid.get_physical_points((z, 0, 0)),
            "PixelData": stored.astype("<i2" if is_signed else "<u2").tobytes(),
        }
