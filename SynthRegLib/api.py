"""`register`: the single entry point for the library, the command line, the worker and the cohort runner."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from inspect import signature
from os import PathLike
from pathlib import Path
from time import perf_counter
from typing import Any

import SimpleITK as sitk

from SynthRegLib.contours.propagate import propagate_segment
from SynthRegLib.errors import InputError, check_choice
from SynthRegLib.formats.output_directory import compute_file_checksum
from SynthRegLib.formats.paths import collect_paths
from SynthRegLib.formats.transforms import TransformSource, load_warp
from SynthRegLib.grid.warp import Warp
from SynthRegLib.patient_identity import check_same_patient
from SynthRegLib.progress import Progress, ignore_progress, scale_progress
from SynthRegLib.qa.assessed_record import AssessedRecord
from SynthRegLib.qa.landmark_metrics import sample_mask_points
from SynthRegLib.qa.signoff import compute_digest
from SynthRegLib.registration import pipeline
from SynthRegLib.registration.constraints import (
    PointPairSource,
    add_contour_pairs,
    add_match_mask,
    add_pins,
    load_point_pairs,
)
from SynthRegLib.registration.contour_set import ContourSet, MaskSource, NameMapping, SegmentSource
from SynthRegLib.registration.options import OPTION_NAMES, parse_options
from SynthRegLib.registration.state import Constraints
from SynthRegLib.result import Result, ScanSource, load_scan
from SynthRegLib.synthesis.model import Model

_TRUE_TRANSFORM_SAMPLE_COUNT = 50_000


def register(
    fixed: ScanSource,
    moving: ScanSource,
    *,
    contours: SegmentSource | None = None,
    reference: SegmentSource | None = None,
    model: Model | str | PathLike[str] | None = None,
    pins: PointPairSource | None = None,
    landmarks: PointPairSource | TransformSource | None = None,
    roles: NameMapping | None = None,
    pairs: NameMapping | None = None,
    guides: str | Iterable[str] = (),
    match_on: MaskSource | None = None,
    start: TransformSource | None = None,
    inverse_consistency: bool = False,
    allow_different_patients: bool = False,
    fixed_series: str | None = None,
    moving_series: str | None = None,
    progress: Progress = ignore_progress,
    on_rigid: Callable[[Warp], None] | None = None,
    **options: Any,
) -> Result:
    """Register `moving` to `fixed`, and propagate its contours.

    Parameters
    ----------
    fixed, moving
        Usually the planning CT and the MR. Each is a SimpleITK image, an image file or a DICOM directory.
    contours
        The contours on `moving`: a path, a label map, or a mapping from name to mask.
    reference
        The contours on `fixed`. They affect only the metrics, unless `guides` or `match_on` names them.
    model
        A site's synthesis model, or its path. By default, the forests are trained on the image pair.
    pins
        Fixed and moving points, in LPS millimetres, that the transform must match.
    landmarks
        Fixed and moving points, or the true transform. They affect only the metrics.
    roles, pairs
        By contour name, its organ and the name of its reference, if they cannot be inferred from the name.
    guides
        The names of contours whose surfaces must align with their reference contours.
    match_on
        A contour's name, or a mask on `fixed`, to which the method "rigid" is restricted.
    start
        A final transform, to assess it or to correct it with `pins` and `guides`.
    inverse_consistency
        Whether to register in the opposite direction too, and measure the difference.
    allow_different_patients
        Whether DICOM inputs may name different patients.
    fixed_series, moving_series
        The number, description or UID of the series to read from a directory that has several.
    progress
        Called with a stage's name and the completed fraction. It may raise `Cancelled`.
    on_rigid
        Called with the rigid transform as soon as it is known.
    **options
        The fields of `Options`, such as `method` and `pathways`.

    Returns
    -------
    The result, which computes its images, metrics and verdicts on first use.

    Raises
    ------
    InputError
        If an input is unusable, the scans show different patients or regions, or an option would have no effect.
    """
    for keyword in options:
        check_choice("keyword", keyword, [*list(signature(register).parameters)[:-1], *OPTION_NAMES])
    parsed = parse_options(options, start is not None, model=model, match_on=match_on)
    if match_on is None and "match_margin_mm" in options:
        raise InputError("match_margin_mm has no effect without match_on. Omit it, or pass match_on.")
    progress("Reading", 0.0)
    scans = load_scan(fixed, "fixed scan", fixed_series), load_scan(moving, "moving scan", moving_series)
    fixed, moving = scans
    if fixed.volume.grid.dimension != moving.volume.grid.dimension:
        raise InputError(
            f"{fixed.label} is {fixed.volume.grid.dimension}D, and {moving.inline_label} is "
            f"{moving.volume.grid.dimension}D. Give two volumes or two slices."
        )
    parsed = replace(
        parsed,
        fixed_modality=fixed.modality if parsed.fixed_modality == "auto" else parsed.fixed_modality,
        moving_modality=moving.modality if parsed.moving_modality == "auto" else parsed.moving_modality,
    )
    contour_set = ContourSet().update(*scans, contours, reference, roles, pairs)
    if not allow_different_patients:
        check_same_patient(contour_set.list_patients(*scans))
    constraints = add_pins(Constraints(organs=contour_set.organs), pins, *scans)
    constraints, guiding_names = add_contour_pairs(constraints, guides, contour_set)
    constraints, matched_names = add_match_mask(constraints, match_on, contour_set, fixed)
    true_warp = points = None
    if isinstance(landmarks, Warp | sitk.Transform | str | PathLike):
        true_warp = load_warp(landmarks, "true transform", *scans)
    elif landmarks is not None:
        points = load_point_pairs(landmarks, "landmarks", *scans)
    start_warp = None if start is None else load_warp(start, "start", *scans)
    site_model = model if model is None or isinstance(model, Model) else Model.load(model)

    start_time, fraction = perf_counter(), 0.5 if inverse_consistency else 1.0
    forward_progress = scale_progress(progress, 0, fraction)
    solution = pipeline.run_pipeline(
        fixed.volume, moving.volume, parsed, constraints, site_model, forward_progress, on_rigid, start_warp
    )
    if true_warp and len(samples := sample_mask_points(solution.overlap, _TRUE_TRANSFORM_SAMPLE_COUNT)):
        points = samples, true_warp.to_moving(samples)
    record = AssessedRecord(
        fixed=fixed,
        moving=moving,
        options=parsed,
        solution=solution,
        constraints=constraints,
        guiding_names=frozenset(guiding_names | matched_names),
        landmarks=points,
        seconds=perf_counter() - start_time,
        settings={
            "model": "in memory" if isinstance(model, Model) else compute_file_checksum(Path(model)) if model else None,
            "match_on": match_on if match_on is None or isinstance(match_on, str) else "a mask",
            "start": compute_digest(start_warp) if start_warp else None,
            "inverse_consistency": bool(inverse_consistency),
            "allow_different_patients": bool(allow_different_patients),
        },
        input_files=collect_paths(model, pins, landmarks, match_on, start),
    )
    if inverse_consistency:
        record = _add_reverse_registration(record, contour_set, site_model, scale_progress(progress, fraction, 1))
    return Result(record, contour_set)


def _add_reverse_registration(
    record: AssessedRecord, contour_set: ContourSet, model: Model | None, progress: Progress
) -> AssessedRecord:
    """Register with the scans swapped, using the organs and the `match_on` region but no pin, guide or `start`."""
    solution, grid = record.solution, record.fixed.volume.grid
    organs = {
        segment.role: propagate_segment(segment, solution.warp, grid).mask
        for segment in contour_set.drawn
        if segment.role
    }
    constraints = Constraints(
        organs={role: mask for role, mask in organs.items() if mask.array.any()},
        fixed_match_mask=record.constraints.moving_match_mask,
        moving_match_mask=record.constraints.fixed_match_mask,
    )
    options = replace(record.options, fixed_modality=solution.modalities[1], moving_modality=solution.modalities[0])
    try:
        reverse = pipeline.run_pipeline(
            record.moving.volume, record.fixed.volume, options, constraints, model, progress
        )
    except InputError:
        note = "Inverse consistency is not available: the reverse registration found no overlap region."
        return replace(record, solution=replace(solution, extra_notes=(note,)))
    return replace(record, reverse=reverse.warp)
