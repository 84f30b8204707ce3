"""Random textures and known warps, for testing engines against ground truth."""

import numpy as np
from scipy import ndimage

from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.similarity.masked_image import MaskedImage
from Testing.oblique import make_oblique_grid

GRIDS = {
    3: make_oblique_grid((56, 48, 40), (1.5, 1.5, 1.5)),
    2: Grid((1, 140, 180), np.diag([1.5, 1.5, 1.5, 1])[:, [2, 1, 0, 3]], 2),
}


def make_texture(grid, seed=0):
    """Return a volume with intensities in [0, 1] and features at two scales."""
    rng = np.random.default_rng(seed)
    octaves = [ndimage.gaussian_filter(rng.standard_normal(grid.shape), sigma) for sigma in (1.5, 4)]
    texture = sum(octave / octave.std() for octave in octaves)
    return Volume(np.float32((texture - texture.min()) / np.ptp(texture)), grid)


def make_masked_image(volume):
    return MaskedImage(volume, volume.with_array(np.ones(volume.grid.shape, np.float32)))


def make_sinusoidal_warp(grid, amplitude_mm, shift_mm=0.0):
    """Return a smooth warp with the constant offset `shift_mm`. It is in-plane for a 2D `grid`."""
    phases = np.moveaxis(np.indices(grid.shape), 0, -1)[..., [2, 2, 1]] / 12
    vectors = (amplitude_mm * np.sin(phases + np.arange(3)) + shift_mm) * (grid.dimension == 3, 1, -1)
    return Warp(field=Field(np.float32(vectors), grid))


def resample_with_scipy(volume, warp):
    """Return `volume` resampled through `warp` by SciPy, so that the ground truth is independent of the kernels."""
    indices = volume.grid.get_continuous_indices(warp.to_moving(volume.grid.get_voxel_centres()))
    values = ndimage.map_coordinates(volume.array, np.moveaxis(indices, -1, 0), order=3, mode="nearest")
    return volume.with_array(values.clip(0, 1))


def compute_error_mm(actual, expected, grid, margin_voxels=10):
    interior = tuple(slice(margin_voxels, -margin_voxels, 3) if size > 1 else slice(None) for size in grid.shape)
    points = grid.get_voxel_centres()[interior]
    return np.linalg.norm(actual.to_moving(points) - expected.to_moving(points), axis=-1).mean()
