"""One segment's propagation, metrics and verdict. Each is computed on first use."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from SynthRegLib.contours.names import normalize_name
from SynthRegLib.contours.propagate import compute_fov_mask, measure_volume_mm3, propagate_segment
from SynthRegLib.contours.segment import Segment
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.masks import resample_mask
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.qa.assessed_record import AssessedRecord
from SynthRegLib.qa.columns import COLUMNS
from SynthRegLib.qa.criteria import compute_verdict, get_masked_values, make_outside_overlap_verdict
from SynthRegLib.qa.landmark_metrics import compute_round_trip_error, sample_mask_points
from SynthRegLib.qa.overlap import (
    compare_masks,
    compute_outer_boundary,
    extend_grid,
    get_surface_points,
    make_unavailable_metrics,
)
from SynthRegLib.qa.verdict import Verdict

# The maximum distance from a structure at which a pin makes the structure's metrics non-independent.
_MAX_PIN_DISTANCE_MM = 5.0
# The fraction of boundary voxels in padding above which a structure is truncated. It tolerates a few NaN voxels.
_MIN_TRUNCATED_FRACTION = 0.01


@dataclass(frozen=True, eq=False)
class Structure:
    record: AssessedRecord
    drawn: Segment
    reference: Segment | None = None
    edited: Segment | None = None
    """The user's edited segment on the fixed scan, which replaces the propagated segment."""

    @property
    def cache_key(self) -> tuple[object, ...]:
        """A key that is equal for two structures of one record if they have the same metrics and verdict."""
        return tuple(segment and tuple(vars(segment).values()) for segment in (self.drawn, self.reference, self.edited))

    @cached_property
    def propagated(self) -> Segment:
        return self._propagate_to_grid(self.record.fixed.volume.grid)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        is_independent = not self._is_constrained()
        notes = {
            "Truncated at the edge of a scan: only the overlap region is measured.": self.is_truncated,
            "Not independent: it guided the result, or a pin lies on it.": not is_independent,
        }
        common = dict.fromkeys(COLUMNS) | {
            "structure": self.propagated.name,
            "kind": "contour",
            "role": self.drawn.role,
            "reference": self.reference and self.reference.name,
            "reference_volume_ml": self.reference and _measure_volume_ml(self.reference),
            "cut": self.is_truncated,
            "independent": is_independent,
        }
        rows: list[dict[str, Any]] = [
            common | {"stage": stage} | self._compare_with_reference(stage, warp) | self._measure_shape(stage)
            for stage, warp in self.record.warps.items()
        ]
        for row in rows:
            row["note"] = " ".join(filter(None, [row["note"], *(text for text, applies in notes.items() if applies)]))
        return rows

    @cached_property
    def verdict(self) -> Verdict:
        name = self.propagated.name
        if self.propagated.mask.array.any():
            ignored = {} if self.record.options.rigid_prostate else {"volume_change_percent": None}
            return compute_verdict(name, self.propagated.mask, self.record.maps, self.rows[-1] | ignored)
        if (self.edited or self.drawn).mask.array.any():
            return make_outside_overlap_verdict(name)
        return Verdict(structure=name, verdict="not assessed", reason="The segment is empty.")

    @cached_property
    def is_truncated(self) -> bool:
        """Whether the structure touches the boundary of either field of view, and may therefore be incomplete."""
        is_lost = self.drawn.mask.array.any() and not self.propagated.mask.array.any()
        masks = (self.drawn.mask, self.record.moving), (self.propagated.mask, self.record.fixed)
        touches_edge = any(_is_at_grid_edge(mask, scan.volume.grid) for mask, scan in masks)
        return bool(is_lost) or touches_edge or self._is_truncated_by_padding

    @cached_property
    def _is_truncated_by_padding(self) -> bool:
        """Whether the structure touches padding, such as the zeros around a resampled slab."""
        if not self._working_mask.array.any():
            return False
        boundary, solution = compute_outer_boundary(self._working_mask), self.record.solution
        is_outside = ~solution.overlap.pad_or_crop(boundary.grid, True).array
        is_padding = is_outside & self._compute_grid_overlap(solution.warp, boundary.grid)
        return bool(np.mean(is_padding[boundary.array]) > _MIN_TRUNCATED_FRACTION)

    @cached_property
    def _working_mask(self) -> Volume:
        """The structure's mask, propagated directly to the working grid.

        Resampling it to the fixed slices first would separate a truncated surface from the padding.
        """
        return self._propagate_to_grid(self.record.solution.overlap.grid).mask

    def _propagate_to_grid(self, grid: Grid) -> Segment:
        return propagate_segment(self.edited or self.drawn, Warp() if self.edited else self.record.solution.warp, grid)

    def _compute_grid_overlap(self, warp: Warp, grid: Grid) -> np.ndarray:
        in_moving = compute_fov_mask(self.record.moving.volume.grid, warp, grid)
        return in_moving & compute_fov_mask(self.record.fixed.volume.grid, Warp(), grid)

    def _compare_with_reference(self, stage: str, warp: Warp) -> dict[str, Any]:
        if self.reference is None:
            return make_unavailable_metrics("there is no reference contour")
        if not self.reference.mask.array.any():
            return make_unavailable_metrics("the reference is empty")
        # Before registration, a complete organ may lie outside the fixed scan.
        extent = self.record.fixed.volume.grid if self.is_truncated else extend_grid(self.record.fixed.volume.grid)
        mask = self.propagated.mask if stage == "after" else propagate_segment(self.drawn, warp, extent).mask

        def compute_region(grid: Grid) -> np.ndarray:
            region = self._compute_grid_overlap(warp, grid)
            # The overlap mask is coarse, and must not extend beyond the truncated surface.
            if self._is_truncated_by_padding:
                region &= resample_volume(self.record.solution.overlap, grid, fill=0).array > 0.99
            return region

        reference_mask = resample_mask(self.reference.mask, extent)
        return compare_masks(mask, reference_mask, compute_region if self.is_truncated else None)

    def _measure_shape(self, stage: str) -> dict[str, Any]:
        # A propagated mask has the volume of its contours, while its coverage is a wider ramp.
        segment = replace(self.propagated, coverage=None) if stage == "after" else self.drawn
        metrics: dict[str, Any] = {"volume_ml": _measure_volume_ml(segment)}
        if stage != "after" or not segment.mask.array.any():
            return metrics
        if self.drawn.mask.array.any():
            metrics["volume_change_percent"] = 100 * (_measure_size(segment) / _measure_size(self.drawn) - 1)
        if len(values := get_masked_values(self._working_mask, self.record.jacobian)):
            metrics |= {"jacobian_min": float(values.min()), "jacobian_max": float(values.max())}
        if reverse := self.record.reverse:
            errors = compute_round_trip_error(self.record.solution.warp, sample_mask_points(segment.mask), reverse)
            metrics["inverse_consistency_mm"] = errors["mean_mm"]
        return metrics

    def _is_constrained(self) -> bool:
        names = {normalize_name(segment.name) for segment in (self.drawn, self.reference) if segment}
        if names & self.record.guiding_names:
            return True
        pins, mask = self.record.constraints.pins, self.propagated.mask
        if pins is None or not mask.array.any():
            return False
        nearby = pins[0][mask.grid.pad(_MAX_PIN_DISTANCE_MM).contains(pins[0])]
        indices = np.rint(mask.grid.get_continuous_indices(nearby[mask.grid.contains(nearby)])).astype(int)
        if mask.array[tuple(indices.clip(0, np.array(mask.grid.shape) - 1).T)].any():
            return True
        surface = get_surface_points(mask) if len(nearby) else nearby
        return any(np.linalg.norm(surface - pin, axis=1).min() <= _MAX_PIN_DISTANCE_MM for pin in nearby)


def _measure_size(segment: Segment) -> float:
    """Return the volume in cubic millimetres, or the area of a 2D mask in square millimetres."""
    grid = segment.mask.grid
    return float(measure_volume_mm3(segment) / (grid.spacing_mm[0] if grid.dimension == 2 else 1))


def _measure_volume_ml(segment: Segment) -> float | None:
    return _measure_size(segment) / 1000 if segment.mask.grid.dimension == 3 else None


def _is_at_grid_edge(mask: Volume, grid: Grid) -> bool:
    def has_edge_point(points: np.ndarray) -> bool:
        indices = grid.get_continuous_indices(points)[:, -grid.dimension :]
        return bool(np.any((indices < 0.5) | (indices > np.array(grid.shape[-grid.dimension :]) - 1.5)))

    return has_edge_point(mask.grid.get_corner_points()) and has_edge_point(get_surface_points(mask))
