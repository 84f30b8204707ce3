"""Deforms a computed warp to satisfy the user's constraints: contour pairs and pins."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from SynthRegLib.engines.elastic import ElasticSettings, Term, run_elastic_registration
from SynthRegLib.errors import InputError
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import compose_fields, resample_field, taper_field
from SynthRegLib.grid.folding_correction import remove_folding
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.masks import compute_signed_distance
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import blur_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.registration.image_pair import ImagePair
from SynthRegLib.registration.state import Constraints
from SynthRegLib.similarity.descriptors import Intensity
from SynthRegLib.similarity.image_metric import ImageMetric
from SynthRegLib.similarity.linearization import COMPONENT_COUNT, Linearization, make_node_grid
from SynthRegLib.similarity.masked_image import MaskedImage

PIN_TOLERANCE_MM, MAX_PINS = 0.5, 1000

_MIN_PIN_SUPPORT_MM, _MAX_PIN_RESIDUAL_MM = 30.0, 60.0
_CONTOUR_RANGE_MM = 12.0
# The decay length of a correction, in millimetres, is sqrt(stiffness / `_ANCHOR_WEIGHT`).
_CONTOUR_ELASTIC = ElasticSettings(iterations=6, stiffness=4e-4, bending=0, stride=2, momentum=0, solver_iterations=40)
_ANCHOR_WEIGHT = 2e-6


def apply_constraints(pair: ImagePair, warp: Warp, constraints: Constraints) -> Warp:
    """Apply `constraints.contour_pairs` before `constraints.pins`, so that point constraints take precedence."""
    nodes = make_node_grid(pair.grid.pad(_MIN_PIN_SUPPORT_MM), 3)
    if constraints.contour_pairs:
        warp = apply_contour_pairs(warp, nodes, pair, constraints.contour_pairs)
    return apply_pins(warp, nodes, *constraints.pins) if constraints.pins and len(constraints.pins[0]) else warp


def apply_pins(warp: Warp, nodes: Grid, fixed_points: np.ndarray, moving_points: np.ndarray) -> Warp:
    """Return `warp` composed with a radial basis function at each pin, in steps that are too small to fold."""
    if len(fixed_points) > MAX_PINS:
        raise InputError(f"There are {len(fixed_points):,} pins, which exceeds the limit of {MAX_PINS:,}. Give fewer.")
    field, targets = warp.field or Field.zeros(nodes), Warp(warp.linear).to_fixed(moving_points)
    residuals_mm = np.linalg.norm(fixed_points + field.interpolate_at(fixed_points) - targets, axis=1)
    if residuals_mm.max() > _MAX_PIN_RESIDUAL_MM:
        raise InputError(
            f"Pin {residuals_mm.argmax() + 1} is {residuals_mm.max():.0f} mm from its registered position, above the "
            f"limit of {_MAX_PIN_RESIDUAL_MM:.0f} mm. Check that both point lists are in the same order."
        )
    support_mm = max(_MIN_PIN_SUPPORT_MM, 3 * residuals_mm.max(), 5 * field.grid.spacing_mm.max())
    field = _extend_field(field, fixed_points, support_mm)
    gram_matrix = _evaluate_wendland(cdist(fixed_points, fixed_points) / support_mm) + 1e-4 * np.eye(len(targets))
    for _ in range(60):
        if residuals_mm.max() < PIN_TOLERANCE_MM / 10:
            break
        coefficients = np.linalg.solve(gram_matrix, Warp(field=field).to_fixed(targets) - fixed_points)
        step = np.zeros((*field.grid.shape, 3))
        for point, coefficient in zip(fixed_points, coefficients, strict=True):
            if box := field.grid.get_bounding_box(point, support_mm):
                distances = np.linalg.norm(field.grid.crop(box).get_voxel_centres() - point, axis=-1)
                step[box] += _evaluate_wendland(distances / support_mm)[..., None] * coefficient
        step *= min(1, 0.15 * support_mm / max(np.abs(step).max(), 1e-9))
        field = remove_folding(compose_fields(field, Field.from_lps(step, field.grid)))
        residuals_mm = np.linalg.norm(fixed_points + field.interpolate_at(fixed_points) - targets, axis=1)
    if residuals_mm.max() > PIN_TOLERANCE_MM:
        raise InputError(
            f"Pin {residuals_mm.argmax() + 1} has a residual of {residuals_mm.max():.1f} mm, since matching it would "
            "fold the image. Check that both point lists are in the same order, and that no two pins contradict "
            "each other."
        )
    return Warp(warp.linear, field)


def _extend_field(field: Field, points: np.ndarray, support_mm: float) -> Field:
    """Return `field` on a grid that contains the support around each of `points`."""
    grid, indices = field.grid, np.rint(field.grid.get_continuous_indices(points))
    margin = np.ceil(support_mm / grid.spacing_mm) * (np.array(grid.shape) > 1)
    start, stop = np.minimum(indices.min(axis=0) - margin, 0), np.maximum(indices.max(axis=0) + margin + 1, grid.shape)
    return resample_field(field, grid.make_subgrid(start, stop - start))


def _evaluate_wendland(radius: np.ndarray) -> np.ndarray:
    """Return Wendland's function, which is twice differentiable, and 0 for a `radius` of 1 or more."""
    return np.maximum(1 - radius, 0) ** 4 * (4 * radius + 1)


@dataclass(frozen=True, eq=False)
class _AnchorTerm:
    """A penalty on the squared displacement, which makes a correction decay with distance from the contours."""

    grid: Grid

    def linearize(self, warp: Warp, stride: int) -> Linearization:
        field = warp.field or Field.zeros(make_node_grid(self.grid, stride))
        components = np.zeros((COMPONENT_COUNT, *field.grid.shape), np.float32)
        components[:3], components[3:6] = _ANCHOR_WEIGHT * np.moveaxis(field.vectors, -1, 0), _ANCHOR_WEIGHT
        return Linearization(components, field.grid)


def apply_contour_pairs(warp: Warp, nodes: Grid, pair: ImagePair, masks: Sequence[tuple[Volume, Volume]]) -> Warp:
    """Return `warp` with a local elastic correction that aligns each moving mask's surface with its fixed mask's."""
    corners = np.vstack([fixed.grid.get_corner_points() for fixed, _ in masks])
    box = pair.grid.get_bounding_box(corners, 2 * _CONTOUR_RANGE_MM)
    if box is None:
        raise InputError("The contours in guides lie outside the overlap region. Choose other contours.")
    for scale in (3, 1.5):
        grid = pair.grid.crop(box).scale_spacing(scale)
        moving_fov = pair.moving.resample(grid, warp).fov_mask
        terms: list[Term] = [
            ImageMetric(
                _make_distance_image(fixed, grid, Warp(), pair.fixed.fov_mask),
                _make_distance_image(moving, grid, warp, moving_fov),
                grid,
                [Intensity(1)],
            )
            for fixed, moving in masks
        ]
        correction = run_elastic_registration(
            [*terms, _AnchorTerm(grid)], Warp(), _CONTOUR_ELASTIC, pair.voxel_mm
        ).field
        assert correction
        field = warp.field or Field.zeros(nodes)
        warp = Warp(
            warp.linear, remove_folding(compose_fields(field, resample_field(taper_field(correction), field.grid)))
        )
    return warp


def _make_distance_image(mask: Volume, grid: Grid, warp: Warp, fov_mask: Volume) -> MaskedImage:
    """Return a sigmoid of the signed distance to the surface of `mask`."""
    spacing_mm = grid.spacing_mm.max()
    coverage = resample_volume(blur_volume(mask.pad_with_zeros(2 * spacing_mm), 0.4 * spacing_mm), grid, warp, 0).array
    inside = coverage > 0.5
    if not inside.any() or inside.all():
        return MaskedImage(Volume(coverage, grid), Volume(np.zeros_like(coverage), grid))
    distance_mm = (compute_signed_distance(inside) + 1.5 * (coverage - 0.5)) * spacing_mm
    return MaskedImage(
        Volume(0.5 + 0.5 * np.tanh(2 * distance_mm / _CONTOUR_RANGE_MM, dtype=np.float32), grid), fov_mask
    )
