"""Two preprocessed scans, and the working grid on which they are compared."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from SynthRegLib.engines.elastic import Stiffness
from SynthRegLib.errors import InputError
from SynthRegLib.grid.geometry import Grid, find_bounding_box
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.threads import run_concurrently
from SynthRegLib.preprocessing.modality import detect_modality
from SynthRegLib.preprocessing.preprocessed_image import PreprocessedImage
from SynthRegLib.registration.parameters import CT_PATHWAY_WEIGHT, MR_PATHWAY_WEIGHT, Schedule, get_schedule
from SynthRegLib.similarity.masked_image import MaskedImage

type ScanPair = tuple[PreprocessedImage, PreprocessedImage]
"""The fixed and the moving scan."""

_MAX_WORKING_VOXELS, _MAX_NATIVE_VOXELS = 1_200_000, 4_500_000
_REGION_MARGIN_MM, _MOTION_MARGIN_MM = 9.0, 30.0


def preprocess_scans(
    fixed: Volume, moving: Volume, modalities: tuple[str, str], clip_outliers: bool = True
) -> ScanPair:
    fixed_modality, moving_modality = (
        detect_modality(scan) if modality == "auto" else modality
        for scan, modality in zip((fixed, moving), modalities, strict=True)
    )
    return run_concurrently(
        lambda: PreprocessedImage(fixed, fixed_modality, fixed_modality != moving_modality, clip_outliers),
        lambda: PreprocessedImage(moving, moving_modality, fixed_modality != moving_modality, clip_outliers),
    )


def find_ct_index(scans: ScanPair) -> int:
    """Return the index of the scan that `ct` and `synthetic_ct` refer to: the only CT, or else the fixed scan."""
    return int(scans[0].modality != "ct" and scans[1].modality == "ct")


@dataclass(frozen=True, eq=False)
class ImagePair:
    scans: ScanPair
    fixed: MaskedImage
    moving: MaskedImage
    grid: Grid
    """The isotropic working grid, in the fixed scan's coordinates, over the overlap region."""
    voxel_mm: float
    """The mean voxel size of the coarser scan, or the working spacing if it is larger."""
    native_spacing_mm: float
    """The finest voxel spacing at which comparing the images still improves the accuracy."""
    is_monomodal: bool = False
    """Whether the aligned intensities correlate."""
    stiffness_model: Stiffness | None = None

    @classmethod
    def from_overlap(cls, fixed: PreprocessedImage, moving: PreprocessedImage, warp: Warp) -> ImagePair:
        region, grids = find_common_region(fixed, moving, warp), (fixed.grid, moving.grid)
        voxel_mm = max(grid.compute_isotropic_spacing(grid.size) for grid in grids)
        pixel_mm = max(grid.spacing_mm.min() for grid in grids)
        spacing_mm = max(
            0.75 * voxel_mm, pixel_mm * (region.dimension == 2), region.compute_isotropic_spacing(_MAX_WORKING_VOXELS)
        )
        native_mm = min(max(pixel_mm, region.compute_isotropic_spacing(_MAX_NATIVE_VOXELS)), spacing_mm)
        grid = region.with_spacing(spacing_mm)
        images = run_concurrently(
            lambda: fixed.extract_region(grid.get_corner_points(), 0, native_mm),
            lambda: moving.extract_region(warp.to_moving(grid.get_corner_points()), _MOTION_MARGIN_MM, native_mm),
        )
        return cls((fixed, moving), *images, grid, max(voxel_mm, spacing_mm), native_mm)

    @property
    def modalities(self) -> tuple[str, str]:
        return self.scans[0].modality, self.scans[1].modality

    @property
    def schedule(self) -> Schedule:
        return get_schedule(self.is_monomodal, self.grid.dimension)

    def get_pathway_weights(self, pathways: str) -> tuple[float, float]:
        """Return the weights of the pathways in the fixed and in the moving scan's modality, or 0 for an unused one."""
        weights = CT_PATHWAY_WEIGHT * (pathways in ("both", "ct")), MR_PATHWAY_WEIGHT * (pathways in ("both", "mr"))
        return weights[::-1] if find_ct_index(self.scans) else weights

    def compute_overlap(self, warp: Warp) -> Volume:
        fixed_mask = resample_volume(self.fixed.fov_mask, self.grid, fill=0).array
        return Volume(fixed_mask * resample_volume(self.moving.fov_mask, self.grid, warp, 0).array > 0.5, self.grid)


def find_common_region(fixed: PreprocessedImage, moving: PreprocessedImage, warp: Warp) -> Grid:
    """Return the part of the fixed grid that is in both fields of view, and in which either scan shows tissue."""
    box = fixed.grid.get_bounding_box(Warp(warp.linear).to_fixed(moving.grid.get_corner_points()), _REGION_MARGIN_MM)
    if box:
        region = fixed.grid.crop(box)
        coarse = region.with_spacing(region.compute_isotropic_spacing(200_000))
        first, second = fixed.overview.resample(coarse, Warp()), moving.overview.resample(coarse, warp)
        is_tissue = np.maximum(first.intensity.array, second.intensity.array) > 0.08
        box = find_bounding_box((first.fov_mask.array * second.fov_mask.array > 0.5) & is_tissue)
    if not box or min(coarse.crop(box).shape[-coarse.dimension :]) < 3:
        raise InputError(
            "The fixed and the moving scan do not overlap at their current positions. "
            "Align them approximately, or use placement='search'."
        )
    return region.crop(region.get_bounding_box(coarse.crop(box).get_corner_points(), _REGION_MARGIN_MM) or box)
