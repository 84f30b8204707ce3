"""Converts a user's transform, in memory or in a file, to a `Warp`."""

from os import PathLike

import numpy as np
import SimpleITK as sitk

from SynthRegLib.errors import InputError
from SynthRegLib.formats.images import is_dicom, read_transform
from SynthRegLib.formats.read_errors import AnyPath, require_existing_path, translate_read_errors
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp

type TransformSource = Warp | sitk.Transform | str | PathLike[str]

_MAX_SAMPLED_NODES = 2_000_000


def load_warp(source: TransformSource, keyword: str, fixed: Scan, moving: Scan) -> Warp:
    """Return the fixed-to-moving warp of a SimpleITK transform, a transform file or a DICOM registration object."""
    grid = fixed.volume.grid
    transform = source if isinstance(source, Warp | sitk.Transform) else _read_transform_file(source, fixed, moving)
    if not isinstance(transform, Warp) and transform.GetDimension() != grid.dimension:
        raise InputError(
            f"The {keyword} is {transform.GetDimension()}D, and the scans are {grid.dimension}D. "
            f"Give a {grid.dimension}D transform."
        )
    warp = transform if isinstance(transform, Warp) else _convert_transform(transform.Downcast(), grid)
    if not np.isfinite([*warp.linear.flat, warp.max_displacement_mm]).all() or np.linalg.det(warp.linear) < 1e-6:
        raise InputError(f"The {keyword} mirrors or flattens the patient, or is not finite. Give another transform.")
    return warp


def _read_transform_file(source: AnyPath, fixed: Scan, moving: Scan) -> Warp | sitk.Transform:
    path, label = require_existing_path(source, "transform")
    with translate_read_errors(label):
        if not is_dicom(path):
            return read_transform(path)
    if fixed.volume.grid.dimension != 3:
        raise InputError(f"{label} is a DICOM object, which is 3D, and the scans are 2D. Give a 2D ITK transform.")
    from SynthRegLib.formats.dicom_registration import read_registration

    return read_registration(path, label, fixed, moving)


def _convert_transform(transform: sitk.Transform, grid: Grid) -> Warp:
    """Convert a linear transform or a saved result exactly, and sample any other transform over `grid`."""
    if transform.IsLinear():
        return Warp.from_sitk(transform, grid.with_spacing(grid.extent_mm.max() / 8))
    if isinstance(transform, sitk.CompositeTransform) and transform.GetNumberOfTransforms() == 2:
        outer, inner = (transform.GetNthTransform(index).Downcast() for index in range(2))
        if outer.IsLinear() and isinstance(inner, sitk.DisplacementFieldTransform):
            displacements = Volume.from_sitk(sitk.Image(inner.GetDisplacementField()))
            vectors = np.pad(displacements.array, [(0, 0)] * 3 + [(0, 3 - grid.dimension)])
            return Warp(_convert_transform(outer, grid).linear, Field.from_lps(vectors, displacements.grid))
    return Warp.from_sitk(transform, grid.with_spacing(grid.compute_isotropic_spacing(_MAX_SAMPLED_NODES)))
