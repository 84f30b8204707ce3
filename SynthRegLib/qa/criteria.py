"""QA criteria, which derive a verdict from the images, the deformation and any reference contours or landmarks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from SynthRegLib.grid.masks import resample_mask
from SynthRegLib.grid.volume import Volume
from SynthRegLib.qa.verdict import FAIL, REVIEW, Verdict


@dataclass(frozen=True)
class QaCriterion:
    name: str
    unit: str
    tolerance: float
    failure_threshold: float
    message: str

    def compute_score(self, value: float) -> float:
        """Return the piecewise linear score of `value`: `REVIEW` at `tolerance`, and `FAIL` at `failure_threshold`."""
        if value < self.tolerance:
            return REVIEW * value / self.tolerance
        return REVIEW + (FAIL - REVIEW) * (value - self.tolerance) / (self.failure_threshold - self.tolerance)


CRITERIA = {
    "pull_mm": QaCriterion("residual displacement", " mm", 2.5, 6, "the residual displacement is {:.1f} mm"),
    "disagreement_mm": QaCriterion("pathway disagreement", " mm", 3, 6, "the two pathways disagree by {:.1f} mm"),
    "mismatch": QaCriterion("image dissimilarity", "", 0.75, 0.9, "the local image dissimilarity is {:.2f}"),
    "overall_mismatch": QaCriterion(
        "overall image dissimilarity", "", 0.45, 0.7, "the overall image dissimilarity is {:.2f}"
    ),
    "squeeze": QaCriterion("local volume change", "-fold", 5, 10, "the local volume changes {:.1f}-fold"),
    "prostate_change_percent": QaCriterion(
        "prostate volume change", "%", 20, 40, "the prostate volume changes by {:.0f}%"
    ),
    "unseen_percent": QaCriterion(
        "fraction outside the overlap region", "%", 25, 90, "{:.0f}% of the structure is outside the overlap region"
    ),
    "mean_surface_mm": QaCriterion(
        "distance to the reference", " mm", 3, 6, "the mean distance to the reference is {:.1f} mm"
    ),
    "tre_mean_mm": QaCriterion("landmark error", " mm", 3, 6, "the mean landmark error is {:.1f} mm"),
    "inverse_consistency_mm": QaCriterion(
        "inverse consistency", " mm", 3, 6, "the inverse consistency error is {:.1f} mm"
    ),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class QaMaps:
    """The per-voxel inputs of the QA criteria, on the working grid.

    `compute_qa_maps` computes `residual_mm`, `disagreement_mm` and `dissimilarity`.
    """

    overlap: Volume
    jacobian: Volume
    residual_mm: Volume
    disagreement_mm: Volume | None
    dissimilarity: Volume

    @cached_property
    def overall_dissimilarity(self) -> float:
        """The mean dissimilarity over the overlap region.

        It applies to every structure, because with the wrong patient or position one organ may still match by chance.
        """
        return float(get_masked_values(self.overlap, self.dissimilarity).mean())


def get_masked_values(mask: Volume, volume: Volume) -> np.ndarray:
    """Return the values of `volume` inside `mask`, which must be on its lattice."""
    return volume.array[volume.grid.get_bounding_box(mask.grid.get_corner_points())][mask.array]


def compute_verdict(name: str, mask: Volume, maps: QaMaps, metrics_row: Mapping[str, Any]) -> Verdict:
    """Return the verdict for the tissue in `mask`. `metrics_row` is its row of metrics after registration."""
    resampled_mask = resample_mask(mask, maps.overlap.grid)
    overlap_mask = resampled_mask.with_array(resampled_mask.array & maps.overlap.pad_or_crop(resampled_mask.grid).array)
    if not overlap_mask.array.any():
        return make_outside_overlap_verdict(name)
    voxel_ratio = resampled_mask.grid.voxel_mm3 / mask.grid.voxel_mm3
    exceeds_grid = not maps.overlap.grid.contains(mask.grid.get_corner_points()).all()
    total_voxel_count = max(
        np.count_nonzero(resampled_mask.array), exceeds_grid * np.count_nonzero(mask.array) / voxel_ratio - 1
    )
    residual_mm, jacobian = (
        get_masked_values(overlap_mask, maps.residual_mm),
        get_masked_values(overlap_mask, maps.jacobian),
    )
    low_jacobian, high_jacobian = np.percentile(jacobian, (1, 99)).clip(0.01)
    volume_change_percent = metrics_row.get("volume_change_percent") if metrics_row.get("role") == "prostate" else None
    measurements = {
        "pull_mm": residual_mm.mean(),
        "disagreement_mm": maps.disagreement_mm and get_masked_values(overlap_mask, maps.disagreement_mm).mean(),
        "mismatch": get_masked_values(overlap_mask, maps.dissimilarity).mean(),
        "overall_mismatch": maps.overall_dissimilarity,
        "squeeze": max(high_jacobian, 1 / low_jacobian),
        "prostate_change_percent": volume_change_percent and abs(volume_change_percent),
        "unseen_percent": 100 * (1 - len(residual_mm) / total_voxel_count),
        **{key: metrics_row.get(key) for key in ("mean_surface_mm", "tre_mean_mm", "inverse_consistency_mm")},
    }
    criterion_values = {key: float(value) for key, value in measurements.items() if value is not None}
    findings = [
        (CRITERIA[key].compute_score(value), CRITERIA[key].message.format(value))
        for key, value in criterion_values.items()
    ]
    if jacobian.min() <= 0:
        findings.append((FAIL, "the deformation folds"))
    is_truncated = metrics_row.get("cut", False)
    if is_truncated and metrics_row["role"] == "prostate":
        findings.append((REVIEW, "a scan does not cover the entire prostate"))
    findings.sort(reverse=True)
    max_score = findings[0][0]
    reason = (
        "; ".join(message for score, message in findings if score >= REVIEW)
        or "every QA criterion is within its tolerance"
    )
    worst_index = np.unravel_index(np.flatnonzero(overlap_mask.array)[residual_mm.argmax()], overlap_mask.grid.shape)
    return Verdict(
        structure=name,
        verdict=(
            "fail" if max_score >= FAIL else "review" if max_score >= REVIEW else "partial" if is_truncated else "pass"
        ),
        reason=f"{reason[0].upper()}{reason[1:]}."
        + is_truncated * " The structure is truncated at the edge of a scan, and is incomplete there.",
        tolerance=", ".join(
            f"{CRITERIA[key].name} {CRITERIA[key].tolerance:g}{CRITERIA[key].unit}" for key in criterion_values
        ),
        doubt=max_score,
        worst_point=metrics_row.get("worst_point") or overlap_mask.grid.get_physical_points(worst_index).tolist(),
        criteria=criterion_values,
    )


def make_outside_overlap_verdict(name: str) -> Verdict:
    reason = "The structure is outside the overlap region, so no image data determines its position."
    return Verdict(structure=name, verdict="review", reason=reason, doubt=REVIEW)
