"""The QA results that depend on the transform and not on the contours."""

from functools import cached_property
from typing import Any

import numpy as np

from SynthRegLib.grid.field_operations import compute_jacobian
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.qa.columns import COLUMNS, STAGES
from SynthRegLib.qa.criteria import QaMaps, compute_verdict, get_masked_values
from SynthRegLib.qa.landmark_metrics import compute_landmark_errors, compute_round_trip_error, sample_mask_points
from SynthRegLib.qa.qa_maps import compute_qa_maps
from SynthRegLib.qa.verdict import Verdict
from SynthRegLib.registration.record import RegistrationRecord

_SAME_POINT_MM = 1.0


class AssessedRecord(RegistrationRecord):
    """The QA results of a registration record, each computed on first access and cached."""

    @property
    def warps(self) -> dict[str, Warp]:
        """The transform at each stage of the metrics."""
        return dict(zip(STAGES, (Warp(), self.solution.rigid, self.solution.warp), strict=True))

    @cached_property
    def jacobian(self) -> Volume:
        return compute_jacobian(self.solution.warp, self.solution.overlap.grid)

    @cached_property
    def maps(self) -> QaMaps:
        return compute_qa_maps(self.solution, self.jacobian)

    @property
    def disagreement(self) -> Volume | None:
        return self.maps.disagreement_mm

    @cached_property
    def deformation(self) -> dict[str, Any]:
        """Statistics of the transform over the overlap region, under their keys in metrics.json."""
        overlap, warp = self.solution.overlap, self.solution.warp
        values, points = get_masked_values(overlap, self.jacobian), sample_mask_points(overlap)
        if not len(points):
            return {}
        return {
            "jacobian_min": float(values.min()),
            "jacobian_max": float(values.max()),
            "folded_percent": float(100 * np.mean(values <= 0)),
            "inverse_residual": compute_round_trip_error(warp, points),
            "inverse_consistency": self.reverse and compute_round_trip_error(warp, points, self.reverse),
        }

    @cached_property
    def point_rows(self) -> list[dict[str, Any]]:
        """The rows of metrics for the landmarks and the pins."""
        pins, pixel_mm, rows = self.constraints.pins, float(self.fixed.volume.grid.spacing_mm.min()), []
        for kind, points in (("landmarks", self.landmarks), ("pins", pins)):
            if points is None:
                continue
            is_constraint = pins is not None and any(
                np.linalg.norm(points[0] - pin, axis=1).min() < _SAME_POINT_MM for pin in pins[0]
            )
            common = dict.fromkeys(COLUMNS) | {"structure": kind.title(), "kind": kind, "cut": False}
            common |= {
                "independent": not is_constraint,
                "note": "Not independent: these points guided the result." if is_constraint else "",
            }
            rows += [
                common | {"stage": stage} | compute_landmark_errors(warp, *points, pixel_mm)
                for stage, warp in self.warps.items()
            ]
        return rows

    @cached_property
    def verdict(self) -> Verdict:
        """The verdict on the overlap region."""
        metrics = next((row for row in self.point_rows if row["kind"] == "landmarks" and row["stage"] == "after"), {})
        if self.reverse and self.deformation:
            metrics = metrics | {"inverse_consistency_mm": self.deformation["inverse_consistency"]["mean_mm"]}
        return compute_verdict("Whole overlap", self.solution.overlap, self.maps, metrics)
