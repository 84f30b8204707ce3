"""Point-based metrics: landmark error, the residual of the inverse, and inverse consistency."""

from typing import Any

import numpy as np

from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp


def sample_mask_points(mask: Volume, max_count: int = 2000) -> np.ndarray:
    """Return up to `max_count` LPS points sampled uniformly from `mask`. The sample is deterministic."""
    voxels = np.flatnonzero(mask.array)
    if len(voxels) > max_count:
        voxels = np.random.default_rng(0).choice(voxels, max_count, replace=False)
    return mask.grid.get_physical_points(np.column_stack(np.unravel_index(voxels, mask.grid.shape)))


def compute_landmark_errors(warp: Warp, fixed: np.ndarray, moving: np.ndarray, pixel_mm: float) -> dict[str, Any]:
    """Return the target registration error, and the mean angle between the true and estimated displacements.

    The angle is the angular error of optical flow, between (displacement in pixels, 1) vectors, so it is defined for
    zero displacement.
    """
    mapped = warp.to_moving(fixed)
    errors = np.linalg.norm(mapped - moving, axis=1)
    flows = [np.insert((points - fixed) / pixel_mm, 3, 1, axis=1) for points in (mapped, moving)]
    estimated_direction, true_direction = (flow / np.linalg.norm(flow, axis=1, keepdims=True) for flow in flows)
    return {
        "tre_mean_mm": float(errors.mean()),
        "tre_sd_mm": float(errors.std()),
        "tre_max_mm": float(errors.max()),
        "angular_error_deg": float(
            np.degrees(np.arccos((estimated_direction * true_direction).sum(axis=1).clip(-1, 1))).mean()
        ),
        "worst_point": fixed[errors.argmax()].tolist(),
    }


def compute_round_trip_error(warp: Warp, points: np.ndarray, reverse: Warp | None = None) -> dict[str, float]:
    """Return the mean and maximum error of mapping the fixed `points` to the moving scan and back.

    The backward transform is `reverse`, a registration in the opposite direction, or by default the numerical inverse
    of `warp`.
    """
    moving_points = warp.to_moving(points)
    errors_mm = np.linalg.norm(
        (reverse.to_moving(moving_points) if reverse else warp.to_fixed(moving_points)) - points, axis=1
    )
    return {"mean_mm": float(errors_mm.mean()), "max_mm": float(errors_mm.max())}
