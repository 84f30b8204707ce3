"""Reads and writes scalar volume nodes."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import get_vtk_array_type, vtk_to_numpy

from SynthRegLib.errors import InputError
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.worker.protocol import Coroutine, Transformed
from SynthRegSlicer.scene import transforms
from SynthRegSlicer.scene.nodes import VOLUME, check_node
from SynthRegSlicer.scene.transforms import Node


def get_voxel_array(image: vtk.vtkImageData) -> np.ndarray:
    """Return a NumPy view of the scalars of `image`, indexed (z, y, x)."""
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])


def get_local_volume(node: Node, description: str = "The volume") -> Volume:
    """Return the voxels of `node`, not copied, in local coordinates. `description` starts any error message."""
    check_node(description, node, VOLUME)
    image = node.GetImageData()
    if image is None or not image.GetPointData().GetScalars() or not image.GetNumberOfPoints():
        raise InputError(f"{description} '{node.GetName()}' has no image data. Load it again.")
    if image.GetNumberOfScalarComponents() != 1:
        raise InputError(
            f"{description} '{node.GetName()}' has {image.GetNumberOfScalarComponents()} components per voxel. "
            "Convert it to a scalar volume."
        )
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return Volume(get_voxel_array(image), transforms.make_grid(matrix, image.GetExtent()))


def compute_world_grid(
    node: Node, description: str = "The volume", applied_transform: Node | None = None
) -> Coroutine[Grid]:
    """Return the grid that `node` would have after hardening its parent transforms."""
    grid, world_to_local = (
        get_local_volume(node, description).grid,
        transforms.get_world_to_local(node, applied_transform),
    )
    if (matrix := transforms.get_linear_matrix(world_to_local)) is not None:
        return grid.apply_affine(np.linalg.inv(matrix))
    # Slicer computes the bounds of a hardened volume from these same sample points.
    probe_grid = grid.make_subgrid(-0.5, (8, 8, 8), np.array(grid.shape) / 7)
    indices = grid.get_continuous_indices(
        (yield from transforms.apply_transform(world_to_local.GetInverse(), probe_grid.get_voxel_centres()))
    ).reshape(-1, 3)
    return grid.make_subgrid(indices.min(axis=0) + 0.5, np.ceil(np.ptp(indices, axis=0) - 1e-3))


def read_volume(node: Node, description: str, applied_transform: Node | None = None) -> Coroutine[Volume | Transformed]:
    """Return the volume in world coordinates. A non-linear transform is sampled for the worker to apply."""
    volume, world_to_local = get_local_volume(node, description), transforms.get_world_to_local(node, applied_transform)
    grid = yield from compute_world_grid(node, description, applied_transform)
    if transforms.get_linear_matrix(world_to_local) is not None:
        return Volume(volume.array, grid)
    return Transformed(
        volume, (yield from transforms.sample_transform(world_to_local, transforms.make_sampling_grid(grid))), grid
    )


def write_volume(node: Node, volume: Volume) -> Coroutine[None]:
    image = vtk.vtkImageData()
    image.SetDimensions(volume.grid.shape[::-1])
    image.AllocateScalars(get_vtk_array_type(volume.array.dtype), 1)
    for plane, values in zip(get_voxel_array(image), volume.array, strict=True):
        plane[:] = values
        yield None
    with slicer.util.NodeModify(node):
        node.SetIJKToRASMatrix(transforms.get_ijk_to_ras(volume.grid))
        node.SetAndObserveImageData(image)


def sample_voxels(node: Node) -> np.ndarray:
    """Return a strided subsample of about 100,000 voxels of `node`, for intensity statistics."""
    array = get_local_volume(node).array
    step = max(1, round((array.size / 100_000) ** (1 / 3)))
    return array[::step, ::step, ::step]
