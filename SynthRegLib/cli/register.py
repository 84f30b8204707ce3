"""`synthreg register`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.models import OptionInfo

from SynthRegLib.cli.console import show_progress_bar
from SynthRegLib.cli.options import (
    AllowDifferentPatients,
    ModelFile,
    OutputDirectory,
    Overwrite,
    add_option_flags,
    parse_assignments,
)
from SynthRegLib.cli.results import print_result
from SynthRegLib.errors import InputError
from SynthRegLib.progress import scale_progress


def _make_path_option(help_text: str) -> OptionInfo:
    return Option(metavar="PATH", help=help_text)


def _make_point_files_option(help_text: str) -> OptionInfo:
    return Option(metavar="FIXED_POINTS MOVING_POINTS", help=help_text)


@add_option_flags
def run_register(
    fixed: Annotated[Path, Argument(metavar="FIXED", help="The CT: an image file or a DICOM directory.")],
    moving: Annotated[Path, Argument(metavar="MOVING", help="The MR: an image file or a DICOM directory.")],
    output: OutputDirectory,
    options: dict[str, Any],
    contours: Annotated[
        list[Path] | None,
        _make_path_option("Contours on MOVING: RTSTRUCT, SEG, .seg.nrrd, label map or directory. Repeatable."),
    ] = None,
    reference: Annotated[
        list[Path] | None,
        _make_path_option("Contours on FIXED, used only for evaluation unless named by --guide. Repeatable."),
    ] = None,
    model: ModelFile = None,
    role: Annotated[
        list[str] | None, Option(metavar="NAME=ROLE", help="A contour's role: prostate, bladder, rectum or none.")
    ] = None,
    pair: Annotated[
        list[str] | None, Option(metavar="NAME=REFERENCE", help="Pair a contour with a reference contour explicitly.")
    ] = None,
    guide: Annotated[
        list[str] | None, Option(metavar="NAME", help="Constrain this contour to match its reference contour.")
    ] = None,
    match_on: Annotated[
        str | None, Option(metavar="NAME", help="Register only the region around this contour. For method rigid only.")
    ] = None,
    match_mask: Annotated[
        Path | None, _make_path_option("Register only the region around this mask on FIXED. For method rigid only.")
    ] = None,
    pins: Annotated[
        tuple[Path, Path] | None, _make_point_files_option("Point pairs that constrain the transform.")
    ] = None,
    landmarks: Annotated[
        tuple[Path, Path] | None, _make_point_files_option("Point pairs used only for evaluation.")
    ] = None,
    true_transform: Annotated[
        Path | None, _make_path_option("A ground-truth transform, used only for evaluation.")
    ] = None,
    start: Annotated[
        Path | None,
        _make_path_option(
            "An existing transform to assess, or to refine with --pins and --guide. Not with --method or --placement."
        ),
    ] = None,
    ride_along: Annotated[
        list[Path] | None,
        _make_path_option("Another series in MOVING's frame, to warp with the same transform. Repeatable."),
    ] = None,
    fixed_series: Annotated[
        str | None, Option(metavar="SERIES", help="The number, description or UID of the DICOM series in FIXED.")
    ] = None,
    moving_series: Annotated[
        str | None, Option(metavar="SERIES", help="The number, description or UID of the DICOM series in MOVING.")
    ] = None,
    inverse_consistency: Annotated[
        bool,
        Option("--inverse-consistency", help="Also register in reverse, and measure the inverse consistency error."),
    ] = False,
    dicom_seg: Annotated[bool, Option("--dicom-seg", help="Also write the contours as DICOM SEG.")] = False,
    dicom_synthetic_ct: Annotated[
        bool, Option("--dicom-synthetic-ct", help="Also write the synthetic CT as DICOM.")
    ] = False,
    show_patient: Annotated[
        bool, Option("--show-patient", help="Include the patient's name and ID in the report.")
    ] = False,
    allow_different_patients: AllowDifferentPatients = False,
    overwrite: Overwrite = False,
) -> None:
    """Register MOVING to FIXED, propagate its contours, and write a QA report."""
    if match_on and match_mask:
        raise InputError("--match-on and --match-mask both define the region to register. Pass only one of them.")
    if landmarks and true_transform:
        raise InputError("--landmarks and --true-transform both define the ground truth. Pass only one of them.")
    roles, pairs = parse_assignments("--role", role, "CTV=prostate"), parse_assignments("--pair", pair, "CTV=Prostate")

    from SynthRegLib.contours.names import make_names_unique
    from SynthRegLib.export.job import check_dicom_request
    from SynthRegLib.formats.output_directory import RESULT_OUTPUTS, check_directory_writable
    from SynthRegLib.formats.scans import read_scan
    from SynthRegLib.qa.assessment import check_same_frame

    check_directory_writable(output, RESULT_OUTPUTS, overwrite)
    with show_progress_bar() as progress:
        progress("Reading", 0.0)
        scans = read_scan(fixed, "fixed scan", fixed_series), read_scan(moving, "moving scan", moving_series)
        check_dicom_request(scans[0], dicom_seg or dicom_synthetic_ct)
        extra_series = [read_scan(path, "series") for path in ride_along or []]
        for series in extra_series:
            check_same_frame(series, scans[1], allow_different_patients)
        series_names = make_names_unique(path.name.partition(".")[0] for path in ride_along or [])

        from SynthRegLib import api  # the slow numba import is deferred until the scans are validated

        result = api.register(
            *scans,
            contours=contours or None,
            reference=reference or None,
            model=model,
            pins=pins,
            landmarks=landmarks or true_transform,
            roles=roles,
            pairs={name: reference_name or None for name, reference_name in pairs.items()},
            guides=guide or (),
            match_on=match_on or match_mask,
            start=start,
            inverse_consistency=inverse_consistency,
            allow_different_patients=allow_different_patients,
            progress=scale_progress(progress, 0.05, 0.7),
            **options,
        )
        result.save(
            output,
            overwrite,
            dicom_seg=dicom_seg,
            dicom_synthetic_ct=dicom_synthetic_ct,
            show_patient=show_patient,
            series=dict(zip(series_names, extra_series, strict=True)),
            progress=scale_progress(progress, 0.7, 1),
        )
    print_result(result, output)
