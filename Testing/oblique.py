"""Oblique, anisotropic, non-cubic test grids. An axis-aligned cube hides errors in axis order and direction."""

import numpy as np
import SimpleITK as sitk

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume


def make_oblique_grid(size=(37, 31, 19), spacing=(1.1, 1.4, 2.3), angles=(0.2, -0.1, 0.3), centre=(5.0, -8.0, 11.0)):
    """Return a rotated grid. `size` and `spacing` are in (x, y, z) order, as in SimpleITK."""
    direction = np.reshape(sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix(), (3, 3))
    image = sitk.Image(size, sitk.sitkUInt8)
    image.SetSpacing(spacing)
    image.SetDirection(direction.ravel().tolist())
    image.SetOrigin((centre - direction @ ((np.array(size) - 1) * spacing / 2)).tolist())
    return Grid.from_sitk(image)


def make_ball(grid, centre, radius_mm):
    return Volume(np.linalg.norm(grid.get_voxel_centres() - centre, axis=-1) <= radius_mm, grid)
