"""A finished registration with its inputs, and the images that its transform resamples onto the fixed grid."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from SynthRegLib.contours.label_images import find_labels, resample_labels
from SynthRegLib.contours.propagate import find_covered_subgrid
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.preprocessing.modality import AIR_HU
from SynthRegLib.registration.image_pair import find_ct_index
from SynthRegLib.registration.options import Options
from SynthRegLib.registration.solution import Solution
from SynthRegLib.registration.state import Constraints, PointPairs


@dataclass(frozen=True, eq=False, kw_only=True)
class RegistrationRecord:
    fixed: Scan
    moving: Scan
    options: Options
    solution: Solution
    constraints: Constraints
    guiding_names: frozenset[str] = frozenset()
    """The normalized names of the reference contours that constrained the transform."""
    landmarks: PointPairs | None = None
    reverse: Warp | None = None
    """An independent registration, from the moving scan to the fixed scan."""
    settings: dict[str, str | bool | None] = field(default_factory=dict)
    """The keywords other than `options`, under their keys in metrics.json."""
    seconds: float = 0.0
    input_files: tuple[Path, ...] = ()
    """The model, transform, point and mask files that were read. Scans and segments list their own files."""

    @cached_property
    def warped(self) -> Volume:
        return self.resample_to_fixed(self.moving.volume, self.solution.warp, self.get_fill_value("warped"))

    @property
    def rigid(self) -> Volume:
        return self.resample_to_fixed(self.moving.volume, self.solution.rigid, self.get_fill_value("rigid"))

    @cached_property
    def synthetic_ct(self) -> Volume | None:
        return self._resample_synthetic_image("synthetic_ct")

    @cached_property
    def synthetic_mr(self) -> Volume | None:
        return self._resample_synthetic_image("synthetic_mr")

    def get_scan_index(self, name: str) -> int:
        """Return 0 if the volume `name` is in the fixed scan's units, and 1 if it is in the moving scan's."""
        ct_index = find_ct_index(self.solution.scans)
        return {"synthetic_ct": ct_index, "synthetic_mr": 1 - ct_index}.get(name, 1)

    def get_fill_value(self, name: str) -> float:
        """Return the value of the volume `name` outside its field of view."""
        if name in ("jacobian", "disagreement"):
            return float(name == "jacobian")
        scan, dtype = self.solution.scans[self.get_scan_index(name)], self._get_dtype(name)
        can_store_air = scan.hounsfield_offset or (dtype.kind != "u" and dtype.itemsize > 1)
        return AIR_HU + scan.hounsfield_offset if scan.modality == "ct" and can_store_air else 0

    def resample_to_fixed(self, volume: Volume, warp: Warp, fill: float, keep_labels: bool = False) -> Volume:
        """Return `volume`, which is in the moving scan's frame, on the part of the fixed grid that it covers."""
        fixed_grid, dtype = self.fixed.volume.grid, volume.array.dtype
        if dtype.kind == "f" and not np.isfinite(volume.array).all():
            volume = volume.with_array(np.nan_to_num(volume.array, nan=fill, posinf=fill, neginf=fill))
        grid = find_covered_subgrid(volume.grid, warp, fixed_grid) or fixed_grid.make_subgrid(0, (1, 1, 1))
        if keep_labels and (labels := find_labels(volume)) is not None:
            return resample_labels(volume, labels, grid, warp)
        return _restore_dtype(resample_volume(volume, grid, warp, fill), dtype)

    def _get_dtype(self, name: str) -> np.dtype:
        return (self.fixed, self.moving)[self.get_scan_index(name)].volume.array.dtype

    @cached_property
    def _fixed_overlap(self) -> Volume:
        """The overlap region on the fixed grid."""
        coverage = self.resample_to_fixed(self.solution.overlap.crop_to_nonzero(), Warp(), 0)
        return coverage.with_array(coverage.array >= 0.5)

    def _resample_synthetic_image(self, name: str) -> Volume | None:
        if (synthetic := self.solution.resample_synthetic_image(self.get_scan_index(name))) is None:
            return None
        image = resample_volume(synthetic, self._fixed_overlap.grid)
        image.array[~self._fixed_overlap.array] = self.get_fill_value(name)
        return _restore_dtype(image, self._get_dtype(name))


def _restore_dtype(volume: Volume, dtype: np.dtype) -> Volume:
    """Round a float32 `volume` to `dtype` if that is an integer type of up to 16 bits, which saves memory."""
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return volume
    values = np.rint(volume.array, out=volume.array)
    return volume.with_array(values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=values).astype(dtype))
