"""Simulation of a CT and an MR of a random patient."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.phantom.anatomy import Anatomy, sample_anatomy, sample_rectal_gas
from SynthRegLib.phantom.motion import make_rigid_matrix, sample_motion, sample_signed_uniform_values
from SynthRegLib.phantom.rendering import SamplingGrid, render_image

ORGANS = ("prostate", "bladder", "rectum")
_POINTS_PER_ORGAN = 100
_CT_NOISE_HU, _MR_NOISE_SIGMA = 11.0, 22.0
_CT_PADDING_HU, _CT_FOV_RADIUS_MM = -2000, 250


@dataclass(frozen=True, eq=False)
class Phantom:
    """A simulated CT and MR of one patient, with their ground truth.

    Attributes
    ----------
    ct, mr : SimpleITK.Image
        The scans.
    ct_contours, mr_contours : dict of str to SimpleITK.Image
        Masks of the prostate, bladder and rectum, each on the full grid of its scan.
    ct_points, mr_points : numpy.ndarray
        Corresponding LPS points in the three organs, with shape (n, 3).
    mr_to_ct : Warp
        The true transform from MR points to CT points. Its linear part is the motion of the bones.
    """

    ct: sitk.Image
    mr: sitk.Image
    ct_contours: dict[str, sitk.Image]
    mr_contours: dict[str, sitk.Image]
    ct_points: np.ndarray
    mr_points: np.ndarray
    mr_to_ct: Warp


def pelvis(seed: int = 0, spacing_mm: float = 1.5, as_scanned: bool = False) -> Phantom:
    """Simulate a CT and a T2-weighted MR of a male pelvis.

    Parameters
    ----------
    seed : int
        Determines the body size, the organs, the motion and the noise.
    spacing_mm : float
        The isotropic voxel spacing of both scans. It is ignored if `as_scanned` is True.
    as_scanned : bool
        If False, both scans are cropped to the pelvis. If True, the CT is a full 512 x 512 series with couch and
        padding, and the MR is a thin tilted slab whose coordinates are offset by hundreds of millimetres.

    Returns
    -------
    Phantom
        The scans, with their true contours, landmarks and transform.
    """
    anatomy_rng, session_rng, ct_noise_rng, mr_noise_rng, landmark_rng = np.random.default_rng(seed).spawn(5)
    anatomy, texture_offset = sample_anatomy(anatomy_rng), anatomy_rng.uniform(0, 100, 3)
    setup_matrix = make_rigid_matrix(
        np.radians(sample_signed_uniform_values(session_rng, 1, 3, 3)),
        sample_signed_uniform_values(session_rng, 4, 10, 3),
    )
    if as_scanned:
        setup_matrix[:3, 3] += (40, -130, 520)
        ct_grid = _make_grid((500, 500, 270), (500 / 512, 500 / 512, 2.5), (0, 20, 35))
        mr_grid = _make_grid((200, 200, 90), (0.625, 0.625, 3), setup_matrix[:3, 3] + (0, 5, 15), tilt_degrees=14)
    else:
        ct_grid = _make_grid((366, 246, 168), (spacing_mm,) * 3, (0, 8, 16))
        mr_grid = _make_grid((252, 198, 150), (spacing_mm,) * 3, setup_matrix[:3, 3] + (0, 6, 16))
    mr_to_ct = sample_motion(anatomy, setup_matrix, mr_grid, session_rng)

    ct, ct_masks = render_image(
        [*anatomy.structures, sample_rectal_gas(anatomy, session_rng)],
        SamplingGrid.from_warp(Warp(), ct_grid),
        "ct",
        texture_offset,
    )
    mr, mr_masks = render_image(
        [*anatomy.structures, sample_rectal_gas(anatomy, session_rng)],
        SamplingGrid.from_warp(mr_to_ct, mr_grid),
        "mr",
        texture_offset,
    )
    ct += _CT_NOISE_HU * ct_noise_rng.standard_normal(ct.shape, np.float32)
    if as_scanned:
        _add_couch_and_padding(ct, ct_grid, anatomy)
    mr_points = np.concatenate(
        [
            mr_grid.get_physical_points(landmark_rng.choice(np.argwhere(mr_masks[organ]), _POINTS_PER_ORGAN))
            for organ in ORGANS
        ]
    )
    return Phantom(
        ct=Volume(np.rint(ct, out=ct).astype(np.int16), ct_grid).to_sitk(),
        mr=Volume(_simulate_mr_acquisition(mr, mr_noise_rng), mr_grid).to_sitk(),
        ct_contours=_make_contour_images(ct_masks, ct_grid),
        mr_contours=_make_contour_images(mr_masks, mr_grid),
        ct_points=mr_to_ct.to_moving(mr_points),
        mr_points=mr_points,
        mr_to_ct=mr_to_ct,
    )


def _make_grid(
    extent_mm: Sequence[float], spacing_mm: Sequence[float], centre: Sequence[float], tilt_degrees: float = 0
) -> Grid:
    """Return a grid from values in (x, y, z) order, rotated by `tilt_degrees` about the left-right axis."""
    size = np.rint(np.divide(extent_mm, spacing_mm)).astype(int)
    image = sitk.Image([1, 1, 1], sitk.sitkUInt8)
    image.SetSpacing(spacing_mm)
    centred_grid = Grid.from_sitk(image).make_subgrid((1 - size[::-1]) / 2, size[::-1])
    return centred_grid.apply_affine(make_rigid_matrix(np.radians([tilt_degrees, 0, 0]), np.array(centre)))


def _add_couch_and_padding(ct: np.ndarray, grid: Grid, anatomy: Anatomy) -> None:
    x, y, _ = np.moveaxis(grid.make_subgrid(0, (1, *grid.shape[1:])).get_voxel_centres()[0], -1, 0)
    couch_top_y = anatomy.trunk.centre_y + anatomy.trunk.half_depth + 2
    depth = np.minimum(np.minimum(y - couch_top_y, couch_top_y + 45 - y), 215 - np.abs(x))
    # The couch has a foam core.
    ct[:, depth > 0] += 90
    # The couch has a carbon-fibre shell.
    ct[:, (depth > 0) & (depth < 3)] += 1100
    ct[:, np.hypot(x - grid.centre[0], y - grid.centre[1]) > _CT_FOV_RADIUS_MM] = _CT_PADDING_HU


def _simulate_mr_acquisition(signal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the magnitude image of `signal`, with a random gain, a coil bias field and Rician noise."""
    for coordinate in np.ix_(*(np.linspace(-1, 1, size, dtype=np.float32) for size in signal.shape)):
        slope, curvature = rng.uniform(-0.15, 0.15, 2).tolist()
        signal *= np.exp(slope * coordinate + curvature * coordinate**2)
    gain = rng.uniform(0.7, 1.4)
    real, imaginary = _MR_NOISE_SIGMA * rng.standard_normal((2, *signal.shape), np.float32)
    return (gain * np.sqrt((signal + real) ** 2 + imaginary**2)).astype(np.uint16)


def _make_contour_images(masks: Mapping[str, np.ndarray], grid: Grid) -> dict[str, sitk.Image]:
    return {organ: Volume(masks[organ], grid).to_sitk() for organ in ORGANS}
