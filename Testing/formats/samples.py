"""Small scans, segments and measurements for the format tests."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from SynthRegLib.contours.segment import Segment
from SynthRegLib.grid.volume import Volume
from Testing.oblique import make_ball

SHARED_DICOM = Path(__file__).parents[3] / "shared" / "data" / "dicom"
TERMINOLOGY = (
    "Segmentation category and type - DICOM master list~SCT^123037004^Anatomical Structure~SCT^71341001^Femur"
    "~SCT^7771000^Left~Anatomic codes - DICOM master list~^^~^^"
)


def require_program(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program}")


def make_noise_volume(grid, seed=0):
    return Volume(np.random.default_rng(seed).integers(-1000, 1500, grid.shape).astype(np.int16), grid)


def compute_volume_mm3(mask):
    return mask.array.sum() * mask.grid.voxel_mm3


def compute_centroid(volume):
    weights = volume.array.astype(float)
    return np.tensordot(weights, volume.grid.get_voxel_centres(), 3) / weights.sum()


def have_same_voxels(actual, expected):
    return np.array_equal(actual.array, expected.array) and (
        actual.grid.matches(expected.grid) or not actual.array.any()
    )


def make_forty_segments(grid):
    """Return overlapping segments, with a duplicate name, non-ASCII names, an empty mask and a one-voxel mask."""
    rng = np.random.default_rng(1)
    masks = [make_ball(grid, grid.centre + rng.uniform(-9, 9, 3), rng.uniform(3, 7)) for _ in range(38)]
    masks += [make_ball(grid, grid.centre, -1), make_ball(grid, grid.get_physical_points((3, 4, 5)), 0.1)]
    names = ["Zoë 李", "twice", "twice", "<script>alert(1)</script>", "=SUM(A1)", "a:=b|c"]
    names += [f"organ {index}" for index in range(34)]
    return [
        Segment(
            name=name, mask=mask.crop_to_nonzero(), color=tuple(rng.integers(0, 256, 3) / 255), terminology=TERMINOLOGY
        )
        for name, mask in zip(names, masks, strict=True)
    ]
