"""Reads a Spatial Registration or a Deformable Spatial Registration object as a fixed-to-moving transform.

Each item relates a source frame of reference to that of the object, the registered frame. A matrix item maps source
points to the registered frame (PS3.3 C.20.2.1.1), and a deformable item maps in the opposite direction (C.20.3.1.1).
"""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom.files import (
    check_file_not_truncated,
    get_numbers,
    get_sop_class,
    get_string,
    read_header,
    suppress_pydicom_warnings,
)
from SynthRegLib.formats.read_errors import make_truncation_error, translate_read_errors
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.field_operations import invert_warp
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.warp import Warp

_MAX_GRID_NODES = 8_000_000
_MAX_INVERSE_RESIDUAL_MM = 0.5


def read_registration(path: Path, label: str, fixed: Scan, moving: Scan) -> Warp:
    """Return the transform from `fixed` to `moving`, whichever of them is in the object's registered frame.

    A scan that is not DICOM is assigned the remaining frame. If neither is DICOM, `fixed` is in the registered frame.
    """
    with suppress_pydicom_warnings(), translate_read_errors(label):
        header = read_header(path)
        check_file_not_truncated(header, path)
        if get_sop_class(header) not in (uid.SpatialRegistrationStorage, uid.DeformableSpatialRegistrationStorage):
            raise InputError(
                f"{label} is a DICOM object of the SOP class {get_sop_class(header).name!r}. Pass a Spatial "
                "Registration, a Deformable Spatial Registration or an ITK transform file."
            )
        items = header.get("RegistrationSequence") or header.get("DeformableRegistrationSequence")
        if not items:
            raise make_truncation_error(label, "it has no registration item")
        registered_uid, warps = get_string(header, "FrameOfReferenceUID"), dict[str, list[Warp]]()
        for item in items:
            frame_uid = _get_source_frame(item, fixed, moving)
            warps.setdefault(frame_uid, []).append(_read_item(item, label))
        warps.setdefault(registered_uid, [Warp()])
        fixed_uid, moving_uid = _assign_frames(list(warps), registered_uid, fixed, moving, label)
        if fixed_uid == moving_uid:
            return _select_same_frame_warp(warps[fixed_uid], len(warps), label)
        if len(warps[fixed_uid]) > 1 or len(warps[moving_uid]) > 1:
            raise InputError(f"{label} has several items for one frame of reference. Export a single registration.")
        return _compose_warps(_invert_warp(warps[fixed_uid][0], label), warps[moving_uid][0])


def _get_frame_uid(scan: Scan) -> str:
    return scan.dicom.frame_uid if scan.dicom else ""


def _get_source_frame(item: Dataset, fixed: Scan, moving: Scan) -> str:
    """Return the source frame of reference UID of `item`. If it has none, resolve it from the referenced images."""
    if frame_uid := get_string(item, "FrameOfReferenceUID") or get_string(item, "SourceFrameOfReferenceUID"):
        return frame_uid
    instance_uids = {
        get_string(image, "ReferencedSOPInstanceUID") for image in item.get("ReferencedImageSequence") or []
    }
    for scan in (fixed, moving):
        if scan.dicom and any(image.instance_uid in instance_uids for image in scan.dicom.slices):
            return scan.dicom.frame_uid
    return f"image {min(instance_uids, default='')}"


def _assign_frames(
    frame_uids: list[str], registered_uid: str, fixed: Scan, moving: Scan, label: str
) -> tuple[str, str]:
    """Return the entries of `frame_uids` that belong to `fixed` and to `moving`."""
    for scan in (fixed, moving):
        if _get_frame_uid(scan) not in ("", *frame_uids):
            raise InputError(
                f"{label} does not reference the frame of reference of {scan.inline_label}, so it was created for "
                "other scans. Pass the registration of these two series."
            )
    fixed_uid, moving_uid = _get_frame_uid(fixed), _get_frame_uid(moving)
    if not (fixed_uid and moving_uid) and len(frame_uids) > 2:
        raise InputError(
            f"{label} relates {len(frame_uids)} frames of reference, and a scan has no FrameOfReferenceUID to "
            "select one with. Pass both scans as DICOM series."
        )
    if not fixed_uid and not moving_uid:
        fixed_uid = registered_uid
    remaining_uid = next((other for other in frame_uids if other not in (fixed_uid, moving_uid)), registered_uid)
    return fixed_uid or remaining_uid, moving_uid or remaining_uid


def _select_same_frame_warp(warps: list[Warp], frame_count: int, label: str) -> Warp:
    """Return the transform between two scans in the same frame of reference, where the UIDs define no direction.

    Only a single deformation is accepted, and is interpreted as fixed-to-moving.
    """
    deformations = [warp for warp in warps if not _is_identity(warp)]
    if frame_count > 1 or len(deformations) > 1 or any(warp.field is None for warp in deformations):
        raise InputError(
            f"{label} defines no direction between the two scans, since they have the same frame of reference. "
            "Pass the transform as an ITK file, from the fixed scan to the moving scan."
        )
    return deformations[0] if deformations else Warp()


def _is_identity(warp: Warp) -> bool:
    return np.allclose(warp.linear, np.eye(4)) and not warp.max_displacement_mm


def _read_item(item: Dataset, label: str) -> Warp:
    """Return the transform from the registered frame to the item's source frame."""
    if "MatrixRegistrationSequence" in item:
        return Warp(np.linalg.inv(_multiply_matrices(item.MatrixRegistrationSequence[0].MatrixSequence, label)))
    pre, post = (
        _multiply_matrices(item.get(f"{stage}DeformationMatrixRegistrationSequence") or [], label)
        for stage in ("Pre", "Post")
    )
    if not item.get("DeformableRegistrationGridSequence"):
        return Warp(post @ pre)
    grid, vectors = _read_vector_grid(item.DeformableRegistrationGridSequence[0], label)
    # The source point is post @ (pre @ x + vectors(x)): the grid is defined in the registered frame.
    warp = Warp(post @ pre, Field.from_lps(vectors @ np.linalg.inv(pre[:3, :3]).T, grid))
    # The vectors may include the rigid stage, which must be in `linear` to apply beyond the grid.
    return Warp.from_sitk(warp.to_sitk(), grid) if warp.max_displacement_mm else Warp(warp.linear)


def _multiply_matrices(items: list[Dataset], label: str) -> np.ndarray:
    """Return the product of the matrices in `items`, which are applied in list order."""
    product = np.eye(4)
    for item in items:
        matrix = get_numbers(item, "FrameOfReferenceTransformationMatrix").reshape(4, 4)
        if not np.allclose(matrix[3], (0, 0, 0, 1), atol=1e-5) or not abs(np.linalg.det(matrix)) > 1e-6:
            raise InputError(
                f"{label} has a FrameOfReferenceTransformationMatrix that is singular, or whose last row is not "
                "0, 0, 0, 1. Export it again."
            )
        product = np.vstack([matrix[:3], (0, 0, 0, 1)]) @ product
    return product


def _read_vector_grid(item: Dataset, label: str) -> tuple[Grid, np.ndarray]:
    x_axis, y_axis = get_numbers(item, "ImageOrientationPatient").reshape(2, 3)
    matrix = np.eye(4)
    matrix[:3, :3] = np.column_stack([np.cross(x_axis, y_axis), y_axis, x_axis]) * list(item.GridResolution)[::-1]
    matrix[:3, 3] = get_numbers(item, "ImagePositionPatient")
    grid = Grid(tuple(item.GridDimensions)[::-1], matrix)
    limits.check_grid(label, grid)
    if len(item.VectorGridData) != 12 * grid.size:
        raise make_truncation_error(
            label, f"its VectorGridData has {len(item.VectorGridData):,} of {12 * grid.size:,} bytes"
        )
    vectors = np.frombuffer(item.VectorGridData, "<f4" if item.original_encoding[1] else ">f4").reshape(*grid.shape, 3)
    stride = int(np.ceil((grid.size / _MAX_GRID_NODES) ** (1 / 3)))
    vectors = vectors[::stride, ::stride, ::stride]
    grid, undefined = grid.make_subgrid(0, vectors.shape[:3], stride), ~np.isfinite(vectors).all(axis=-1)
    if undefined.all():
        raise InputError(f"{label} defines no vector in its VectorGridData. Export it again.")
    if undefined.any():  # NaN marks an undefined displacement: fill it from the nearest defined node
        from scipy.ndimage import distance_transform_edt

        vectors = vectors[tuple(distance_transform_edt(undefined, grid.spacing_mm, False, True))]
    return grid, vectors


def _invert_warp(warp: Warp, label: str) -> Warp:
    inverse = invert_warp(warp)
    if warp.field:
        points = warp.field.grid.with_spacing(warp.field.grid.compute_isotropic_spacing(20_000)).get_voxel_centres()
        residual_mm = np.linalg.norm(inverse.to_moving(warp.to_moving(points)) - points, axis=-1)
        if np.quantile(residual_mm, 0.95) > _MAX_INVERSE_RESIDUAL_MM:
            raise InputError(
                f"{label} maps the moving scan to the fixed scan, and its inverse has a residual error of up to "
                f"{residual_mm.max():.1f} mm. Export the registration in the opposite direction."
            )
    return inverse


def _compose_warps(first: Warp, second: Warp) -> Warp:
    """Return the transform that applies `first` and then `second`."""
    if second.field is None:
        return Warp(second.linear @ first.linear, first.field)
    if _is_identity(first):
        return second
    to_fixed = np.linalg.inv(first.get_nearest_rigid(second.field.grid.centre).linear)
    grid = first.field.grid if first.field else second.field.grid.apply_affine(to_fixed)
    return Warp.from_sitk(sitk.CompositeTransform([second.to_sitk(), first.to_sitk()]), grid)
