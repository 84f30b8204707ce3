"""Small cached registration results that tests share. Tests must not modify them."""

from functools import cache

import numpy as np
import SimpleITK as sitk

import SynthRegLib as synthreg
from SynthRegLib.contours.segment import Segment
from SynthRegLib.grid.smooth import blur_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.phantom import pelvis
from Testing.oblique import make_ball, make_oblique_grid

TRANSLATION_MM = np.array([7.0, -4.0, 3.0])
GRID = make_oblique_grid((56, 48, 32), (1.8, 2.0, 2.7))


@cache
def get_phantom():
    return pelvis(seed=0, spacing_mm=3)


@cache
def get_pelvis_result():
    phantom = get_phantom()
    return synthreg.register(phantom.ct, phantom.mr, contours=phantom.mr_contours, reference=phantom.ct_contours)


def make_translation(translation_mm=TRANSLATION_MM):
    matrix = np.eye(4)
    matrix[:3, 3] = translation_mm
    return Warp(matrix)


@cache
def make_textured_pair():
    """Return an oblique image of smooth noise, and a copy translated by `SHIFT`."""
    noise = Volume(np.random.default_rng(0).random(GRID.shape, np.float32), GRID)
    values = blur_volume(noise, 3).array
    values = (1000 * (values - values.min()) / np.ptp(values)).astype(np.int16)
    return Volume(values, GRID).to_sitk(), Volume(values, GRID.apply_affine(make_translation().linear)).to_sitk()


@cache
def get_translated_result():
    """Return the result for `make_textured_pair`, with the true translation as its transform."""
    return synthreg.register(*make_textured_pair(), start=make_translation())


def make_sphere_segment(name, radius_mm=12, offset=(0, 0, 0), moving=True, **segment_fields):
    """Return a sphere at `offset` from the centre of the moving or the fixed image of `make_textured_pair`."""
    grid = GRID.apply_affine(make_translation().linear) if moving else GRID
    return Segment(name=name, mask=make_ball(grid, grid.centre + offset, radius_mm).crop_to_nonzero(), **segment_fields)


def compute_centroid(mask):
    volume = Volume.from_sitk(mask) if isinstance(mask, sitk.Image) else mask
    return volume.grid.get_physical_points(np.argwhere(volume.array).mean(axis=0))


def get_metrics_row(result, structure, stage="after"):
    return next(row for row in result.metrics if (row["structure"], row["stage"]) == (structure, stage))
