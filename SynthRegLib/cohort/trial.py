"""Registers one test patient with every method, and scores the results against the CT's reference contours."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from SynthRegLib.api import register
from SynthRegLib.cohort.folds import truncate_model
from SynthRegLib.cohort.methods import DEFAULT_METHOD, Method
from SynthRegLib.cohort.patient import Patient, Roles
from SynthRegLib.contours.names import pair_segments
from SynthRegLib.errors import SynthRegError
from SynthRegLib.export.report_figures import render_structure_image
from SynthRegLib.result import Result
from SynthRegLib.synthesis.model import Model

METRIC_KEYS = ("dice", "mean_surface_mm", "hausdorff_mm", "hd95_mm")
UNPAIRED_NOTE = "No contour has the same name or label value on both scans, so there is nothing to measure."


@dataclass(frozen=True)
class Trial:
    scores: dict[Method, list[dict[str, Any]]] = field(default_factory=dict)
    """One row per organ, keyed by method."""
    seconds: dict[Method, float] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Conditions that affect the interpretation of the scores, such as a model that does not match the MR."""
    image_uri: str = ""
    """A data URI of an image of the organ with the lowest Dice under the default method."""


def make_unscored_row(note: str) -> dict[str, Any]:
    return {"organ": "", **dict.fromkeys(METRIC_KEYS), "verdict": None, "note": note}


def run_trial(patient: Patient, methods: Sequence[Method], model_paths: Mapping[Patient, Path], roles: Roles) -> Trial:
    inputs = patient.read_inputs(allow_different_patients=True)  # `validate_inputs` has compared the patient IDs
    reference_indices = pair_segments(inputs.mr_contours, inputs.ct_contours)
    if all(index is None for index in reference_indices):
        return Trial({method: [make_unscored_row(UNPAIRED_NOTE)] for method in methods}, notes=[UNPAIRED_NOTE])
    model = Model.load(model_paths[patient])
    scores, seconds, failures, image_uri = {}, {}, [], ""
    notes: list[str] = []
    for method in methods:
        start_time = time.perf_counter()
        try:
            result = register(
                inputs.ct,
                inputs.mr,
                contours=inputs.mr_contours,
                model=truncate_model(model, method.layers) if method.layers else None,
                roles=inputs.select_roles(roles),
                fixed_modality="ct",
                moving_modality="mr",
                allow_different_patients=True,
                **method.options,
            )
        except SynthRegError as error:
            scores[method] = [make_unscored_row(message := patient.redact_paths(str(error)))]
            failures.append(message)
            continue
        seconds[method] = time.perf_counter() - start_time
        # The reference contours are added after registration, so that they cannot affect the transform.
        scored_result = result.with_contours(reference=inputs.ct_contours)
        scores[method] = _make_score_rows(scored_result, blinded_result=result if method.engine == "auto" else None)
        notes += result.solution.notes
        if method == DEFAULT_METHOD and (
            rows := [row for row in _select_paired_rows(scored_result) if row["dice"] is not None]
        ):
            image_uri = render_structure_image(scored_result, min(rows, key=lambda row: row["dice"])["segment"])
    return Trial(scores, seconds, list(dict.fromkeys(failures)), list(dict.fromkeys(notes)), image_uri)


def _make_score_rows(scored_result: Result, blinded_result: Result | None) -> list[dict[str, Any]]:
    """Return one row per organ. Verdicts come from `blinded_result`, which has no reference, as in routine use."""
    return [
        {
            "organ": row["role"] or row["structure"],
            **{key: row[key] for key in METRIC_KEYS},
            "verdict": blinded_result and blinded_result.trust.structures[row["segment"]].verdict,
            "note": " ".join(filter(None, [row["note"], *scored_result.solution.notes])),
        }
        for row in _select_paired_rows(scored_result)
    ]


def _select_paired_rows(result: Result) -> list[dict[str, Any]]:
    return [row for row in result.metrics if row["stage"] == "after" and row["reference"] is not None]
