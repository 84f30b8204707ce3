"""An image array with its geometry in patient space."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from SynthRegLib.grid.geometry import Box, Grid, find_bounding_box


@dataclass(frozen=True, eq=False)
class Volume:
    """An image array with its geometry.

    Attributes
    ----------
    array : numpy.ndarray
        The voxel values, indexed (z, y, x), with an optional last axis of channels. Treat it as read-only.
    grid : Grid
        The position of the voxels, in LPS millimetres.
    """

    array: np.ndarray
    grid: Grid

    @classmethod
    def from_sitk(cls, image: sitk.Image) -> Volume:
        """Return a volume that shares the buffer of a 2D or 3D SimpleITK `image`, without a copy."""
        array = np.asarray(_SharedBuffer(image))
        return cls(array if image.GetDimension() == 3 else array[None], Grid.from_sitk(image))

    @classmethod
    def create_extent_mask(cls, grid: Grid) -> Volume:
        """Return one voxel of value 1 that spans `grid`. Resampling it with `fill=0` gives the grid's field of view."""
        return cls(
            np.ones((1, 1, 1), np.float32), grid.make_subgrid((np.array(grid.shape) - 1) / 2, (1, 1, 1), grid.shape)
        )

    @classmethod
    def create_empty_mask(cls, grid: Grid) -> Volume:
        """Return a mask of one False voxel on the lattice of `grid`."""
        return cls(np.zeros((1, 1, 1), bool), grid.make_subgrid(0, (1, 1, 1)))

    def to_sitk(self) -> sitk.Image:
        """Return a copy as a SimpleITK image. A boolean array becomes uint8."""
        array = self.array.view(np.uint8) if self.array.dtype == bool else self.array
        image = sitk.GetImageFromArray(array if self.grid.dimension == 3 else array[0], isVector=array.ndim == 4)
        _, origin, spacing, direction = self.grid.get_sitk_geometry()
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        return image

    def with_array(self, array: np.ndarray) -> Volume:
        """Return a volume with the values of `array` on the same grid."""
        return Volume(array, self.grid)

    def crop(self, box: Box) -> Volume:
        return Volume(self.array[box], self.grid.crop(box))

    def crop_to_nonzero(self) -> Volume:
        """Return a copy cropped to the non-zero voxels, or a single zero voxel if there are none."""
        cropped = self.crop(find_bounding_box(self.array) or (slice(0, 1),) * 3)
        return cropped.with_array(cropped.array.copy())

    def pad_or_crop(self, grid: Grid, fill: float = 0) -> Volume:
        """Return this volume on `grid`, which must share its lattice. Added voxels have the value `fill`."""
        array = np.full(grid.shape, fill, self.array.dtype)
        offset = np.rint(grid.get_continuous_indices(self.grid.get_physical_points((0, 0, 0)))).astype(int)
        start, stop = np.maximum(offset, 0), np.minimum(offset + self.grid.shape, grid.shape)
        if np.all(start < stop):
            array[*map(slice, start, stop)] = self.array[*map(slice, start - offset, stop - offset)]
        return Volume(array, grid)

    def pad_with_zeros(self, margin_mm: float | None = None) -> Volume:
        """Return this volume padded by `margin_mm` (default: one voxel), so that a mask has a closed surface."""
        return self.pad_or_crop(self.grid.pad(margin_mm or self.grid.spacing_mm.min()))

    def reorient_to_lps(self) -> Volume:
        """Return a view of the same voxels on the grid of `Grid.reorient_to_lps`."""
        grid = self.grid.reorient_to_lps()
        signed_permutation = np.rint(self.grid.lps_to_index @ grid.index_to_lps)[:3, :3]
        transposed = self.array.transpose(np.abs(signed_permutation).argmax(axis=0))
        return Volume(np.flip(transposed, tuple(np.flatnonzero(signed_permutation.sum(axis=0) < 0))), grid)


class _SharedBuffer:
    """Keeps a SimpleITK buffer alive while a NumPy array refers to it, which SimpleITK's array view does not do."""

    def __init__(self, image: sitk.Image) -> None:
        self.view = sitk.GetArrayViewFromImage(image)
        # The copy shares the buffer, so a later write to `image` triggers a copy-on-write.
        self.owner = sitk.Image(image)
        self.__array_interface__ = self.view.__array_interface__
