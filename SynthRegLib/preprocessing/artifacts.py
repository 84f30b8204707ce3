"""Detection of features that appear in only one scan: the couch, bowel gas and the MR bias field."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import blur_volume, downsample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.preprocessing.modality import SKIN_HU
from SynthRegLib.similarity.masked_image import MaskedImage

_LUNG_HU, _GAS_HU = -900, -300
# The maximum area of a gas pocket in one slice. A lung has a larger area.
_MAX_POCKET_AREA_MM2 = 2500
_BIAS_GRID_VOXEL_COUNT = 3000


def compute_body_mask(hu: Volume, is_multimodal: bool) -> Volume:
    """Return a weight that is 1 in and around the patient, and 0 at thin external objects such as the couch.

    For two CTs the threshold includes all lung tissue. An MR does not show the couch, so with `is_multimodal` the
    threshold also excludes the couch's foam.
    """
    foreground = hu.with_array(hu.array > (SKIN_HU if is_multimodal else _LUNG_HU))
    if is_multimodal:  # without padding, a thin object at the image boundary would be classified as thick
        foreground = foreground.pad_or_crop(hu.grid.make_subgrid((0, -1, -1), np.add(hu.grid.shape, (0, 2, 2))))
    foreground_fraction = blur_volume(downsample_volume(foreground, 6), 4)
    core_mask = foreground_fraction.array > 0.75
    if not core_mask.any():
        return foreground_fraction.with_array(np.ones_like(foreground_fraction.array))

    def fill_mask_along_axis(axis: int) -> np.ndarray:
        return np.maximum.accumulate(core_mask, axis) & np.flip(
            np.maximum.accumulate(np.flip(core_mask, axis), axis), axis
        )

    return foreground_fraction.with_array(
        (
            25 * blur_volume(foreground_fraction.with_array(fill_mask_along_axis(1) | fill_mask_along_axis(2)), 4).array
        ).clip(0, 1)
    )


def find_gas_pockets(hu: Volume) -> Volume | None:
    """Return a weight that is 1 at small internal gas pockets and their blurred borders, or None if there are none."""
    in_plane_connectivity = np.zeros((3, 3, 3), bool)
    in_plane_connectivity[1] = True
    component_labels, _ = ndimage.label(~(hu.array > _GAS_HU), in_plane_connectivity)
    is_pocket = np.bincount(component_labels.ravel()) * hu.grid.spacing_mm[1:].prod() < _MAX_POCKET_AREA_MM2
    for excluded_labels in (
        0,
        component_labels[:, 0],
        component_labels[:, -1],
        component_labels[:, :, 0],
        component_labels[:, :, -1],
    ):
        is_pocket[excluded_labels] = False
    if not is_pocket.any():
        return None
    return hu.with_array((8 * blur_volume(hu.with_array(is_pocket[component_labels]), 1.5).array).clip(0, 1))


def estimate_bias_correction(masked_image: MaskedImage, target_intensity: float) -> Volume | None:
    """Return the gain that removes the MR bias field and maps the 99th percentile to `target_intensity`.

    N4 runs on a grid of about `_BIAS_GRID_VOXEL_COUNT` voxels. Return None if there is too little tissue or contrast.
    """
    grid = masked_image.intensity.grid
    spacings_mm = np.minimum(grid.compute_isotropic_spacing(_BIAS_GRID_VOXEL_COUNT), grid.extent_mm / 4)
    downsampled = resample_volume(masked_image.intensity, grid.with_spacing(spacings_mm))
    tissue_mask = (downsampled.array > 0.06) & (resample_volume(masked_image.fov_mask, downsampled.grid).array > 0.9)
    if tissue_mask.sum() < 200 or np.ptp(downsampled.array[tissue_mask]) < 0.01:
        return None
    n4 = sitk.N4BiasFieldCorrectionImageFilter()
    n4.SetMaximumNumberOfIterations([8, 8])
    n4.SetBiasFieldFullWidthAtHalfMaximum(0.3)
    n4.SetNumberOfWorkUnits(1)
    image = downsampled.with_array(np.maximum(downsampled.array, 0.01)).to_sitk()
    n4.Execute(image, downsampled.with_array(tissue_mask).to_sitk())
    gain = np.exp(-Volume.from_sitk(n4.GetLogBiasFieldAsImage(image)).array)
    return downsampled.with_array(
        gain * np.float32(target_intensity / np.quantile((gain * downsampled.array)[tissue_mask], 0.99))
    )
