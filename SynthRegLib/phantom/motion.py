"""The simulated setup error and organ motion between the CT and the MR."""

import numpy as np
import SimpleITK as sitk

from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.warp import Warp
from SynthRegLib.phantom.anatomy import Anatomy
from SynthRegLib.phantom.rendering import SamplingGrid

_NODE_SPACING_MM = 5.0
# The velocity rises from zero to its full value between these distances from bone.
_STATIC_DISTANCE_MM, _MOBILE_DISTANCE_MM = 3.0, 18.0
_SQUARING_COUNT = 3


def make_rigid_matrix(angles_rad: np.ndarray, translation_mm: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(sitk.Euler3DTransform((0, 0, 0), *angles_rad.tolist()).GetMatrix(), (3, 3))
    matrix[:3, 3] = translation_mm
    return matrix


def sample_signed_uniform_values(
    rng: np.random.Generator, min_magnitude: float, max_magnitude: float, count: int = 1
) -> np.ndarray:
    return rng.uniform(min_magnitude, max_magnitude, count) * rng.choice([-1, 1], count)


def sample_motion(anatomy: Anatomy, setup_matrix: np.ndarray, grid: Grid, rng: np.random.Generator) -> Warp:
    """Return the warp from the MR's `grid` to the anatomy. `setup_matrix` maps the bones from the anatomy to the MR.

    The field is the flow of a smooth velocity, so it has no folding.
    """
    node_grid = grid.with_spacing(_NODE_SPACING_MM)
    sampling_grid = SamplingGrid.from_warp(Warp(np.linalg.inv(setup_matrix)), node_grid)
    velocity = _sample_organ_velocity(anatomy, np.stack(np.broadcast_arrays(*sampling_grid.points), axis=-1), rng)
    if bone_distance := sampling_grid.compute_distance(anatomy.bones, _MOBILE_DISTANCE_MM):
        box, distance = bone_distance
        velocity[box] *= _compute_smoothstep(distance, _STATIC_DISTANCE_MM, _MOBILE_DISTANCE_MM)
    field = Field.from_lps(velocity @ setup_matrix[:3, :3].T / 2**_SQUARING_COUNT, node_grid)
    points = node_grid.get_voxel_centres()
    for _ in range(_SQUARING_COUNT):
        displacements = field.to_lps()
        field = Field.from_lps(displacements + field.interpolate_at(points + displacements), node_grid)
    return Warp(np.linalg.inv(setup_matrix), field)


def _sample_organ_velocity(anatomy: Anatomy, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the velocity of bladder and rectal filling, smooth soft-tissue motion and a rigid prostate translation."""

    def compute_expansion(centre: np.ndarray, radii: np.ndarray, wall_displacement_mm: np.ndarray) -> np.ndarray:
        offsets = (points - centre) / radii
        return wall_displacement_mm * offsets * np.exp(0.5 - 0.5 * (offsets**2).sum(axis=-1, keepdims=True))

    bladder, prostate, ampulla = anatomy.bladder, anatomy.prostate, anatomy.rectum[2:4, :3].mean(axis=0)
    velocity = compute_expansion(
        bladder.centre - [0, 0, 10], bladder.radii, sample_signed_uniform_values(rng, 4, 7) * [0.8, 1, 1.2]
    )
    velocity += compute_expansion(ampulla, np.array([18, 18, 35]), sample_signed_uniform_values(rng, 2, 4) * [1, 1, 0])
    velocity += 1.5 * np.sin(points @ rng.normal(0, 1 / 55, (3, 3)) + rng.uniform(0, 2 * np.pi, 3))
    prostate_translation = sample_signed_uniform_values(rng, 2.5, 4.5, 3) * [0.3, 1, 1]
    return prostate_translation + (velocity - prostate_translation) * _compute_smoothstep(
        prostate.compute_distance(list(np.moveaxis(points, -1, 0))), 0, 28
    )


def _compute_smoothstep(distance: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Return a smooth step from 0 at `start` to 1 at `stop`, with a trailing axis that broadcasts over vectors."""
    fraction = np.clip((distance[..., None] - start) / (stop - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)
