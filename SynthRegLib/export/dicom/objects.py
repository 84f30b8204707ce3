"""Exports a registration result as the DICOM objects that a planning system imports."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.export.dicom.derived_series import make_synthetic_series, make_warped_series
from SynthRegLib.export.dicom.encoding import Item, write_object
from SynthRegLib.export.dicom.registration import make_deformable_registration, make_spatial_registration
from SynthRegLib.export.dicom.rtstruct import make_structure_set
from SynthRegLib.export.dicom.seg import make_segmentation
from SynthRegLib.export.status import ExportStatus
from SynthRegLib.formats.dicom.eligibility import get_export_ineligibility_reason, get_registration_ineligibility_reason
from SynthRegLib.formats.dicom.files import suppress_pydicom_warnings
from SynthRegLib.formats.read_errors import AnyPath
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp


def export_dicom(
    output_directory: AnyPath,
    fixed: Scan,
    moving: Scan,
    segments: Sequence[Segment],
    rigid: Warp,
    warp: Warp,
    warped: Volume,
    synthetic_ct: Volume | None = None,
    seg: bool = False,
    status: ExportStatus | None = None,
) -> None:
    """Write the applicable objects into `output_directory`. Segments and volumes are in the frame of `fixed`.

    The registration objects and the warped series reference the slices of `moving`, so they are written only if it is a
    DICOM series too. `seg` adds a DICOM SEG.
    """
    if fixed.dicom is None:
        raise InputError(
            f"{fixed.label} is not a DICOM series, so DICOM objects cannot reference it. Pass its DICOM directory."
        )
    if get_export_ineligibility_reason(fixed.dicom) or not (segments or moving.dicom or synthetic_ct):
        return
    fixed_series, grid, directory, status = (
        fixed.dicom,
        fixed.volume.grid,
        Path(output_directory),
        status or ExportStatus(),
    )
    directory.mkdir(parents=True, exist_ok=True)
    with suppress_pydicom_warnings():
        if segments:  # the standard requires at least one ROI in a structure set
            write_object(directory / "rtstruct.dcm", make_structure_set(segments, fixed_series, grid, status))
        if segments and seg:
            write_object(directory / "seg.dcm", make_segmentation(segments, fixed_series, grid, status))
        if moving_series := moving.dicom:
            if not get_registration_ineligibility_reason(fixed_series, moving_series):
                write_object(
                    directory / "rigid.dcm", make_spatial_registration(rigid, fixed_series, moving_series, status)
                )
                write_object(
                    directory / "registration.dcm",
                    make_deformable_registration(warp, grid, fixed_series, moving_series, status),
                )
            _write_series(directory / "warped", make_warped_series(warped, fixed_series, moving_series, status))
        if synthetic_ct:
            _write_series(
                directory / "synthetic_ct", make_synthetic_series(synthetic_ct, fixed_series, moving.dicom, status)
            )


def _write_series(directory: Path, slices: Iterable[Item]) -> None:
    directory.mkdir(exist_ok=True)
    for instance_number, image in enumerate(slices, 1):
        write_object(directory / f"{instance_number:04}.dcm", image)
