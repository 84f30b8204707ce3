"""The stiffness of each tissue: bone and air from the CT, and organs from the MR's contours."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import downsample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.preprocessing.preprocessed_image import TISSUE_THRESHOLD
from SynthRegLib.registration.image_pair import ImagePair, find_ct_index
from SynthRegLib.registration.parameters import TissueStiffness

_STIFFNESS = TissueStiffness()


@dataclass(frozen=True, eq=False)
class StiffnessModel:
    regions: list[tuple[Volume, bool, float]]
    """Each region's volume fraction, whether it is on the moving scan, and its stiffness. The last takes precedence."""

    def __call__(self, warp: Warp, cells: Grid) -> np.ndarray:
        """Return the stiffness of `cells` under `warp`, relative to soft tissue."""
        log_stiffness = np.zeros(cells.shape, np.float32)
        for fraction, is_moving, stiffness in self.regions:
            weight = (2 * resample_volume(fraction, cells, warp if is_moving else None, 0).array - 0.6).clip(0, 1)
            log_stiffness += weight * (np.float32(np.log(stiffness)) - log_stiffness)
        return np.exp(log_stiffness)


def create_stiffness_model(pair: ImagePair, organs: Mapping[str, Volume]) -> StiffnessModel:
    spacing_mm, ct_index, images = 2 * pair.grid.spacing_mm.max(), find_ct_index(pair.scans), (pair.fixed, pair.moving)
    regions = []
    if "ct" in pair.modalities:
        scan, ct = pair.scans[ct_index], downsample_volume(images[ct_index].intensity, spacing_mm / 2)
        if pair.modalities.count("ct") == 2:  # preprocessing removes contrast agent only from a multimodal pair
            ct = scan.remove_contrast_agent(ct)
        if not pair.is_monomodal:  # two CTs are registered on the air in the lungs too
            air = ct.with_array(ct.array < scan.normalize_intensity(_STIFFNESS.max_air_hu))
            regions.append((downsample_volume(air, spacing_mm), bool(ct_index), _STIFFNESS.air))
            # A voxel that is tissue in either scan gets tissue stiffness. Otherwise the MR's skin would stretch through
            # the CT's air to the couch.
            other = downsample_volume(images[1 - ct_index].intensity, spacing_mm)
            regions.append((other.with_array(other.array > TISSUE_THRESHOLD), not ct_index, 1.0))
        bone = ct.with_array(ct.array > scan.normalize_intensity(_STIFFNESS.min_bone_hu))
        regions.append((downsample_volume(bone, spacing_mm), bool(ct_index), _STIFFNESS.bone))
    for role, stiffness in _STIFFNESS.organs:
        if mask := organs.get(role):
            regions.append((downsample_volume(mask.pad_with_zeros(spacing_mm), spacing_mm), True, stiffness))
    return StiffnessModel(regions)
