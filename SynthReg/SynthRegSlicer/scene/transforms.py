"""Reads, samples and writes Slicer's transforms. Only this module converts between RAS and the library's LPS."""

import hashlib
from typing import Any

import numpy as np
import slicer
import vtk
from numpy.typing import ArrayLike
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import PATIENT_AXES, RAS_TO_LPS, Grid, transform_points
from SynthRegLib.grid.warp import Warp
from SynthRegLib.worker.protocol import Coroutine

Node = Any
"""An MRML node. VTK's wrappers carry no type information."""

_MAX_SAMPLE_COUNT = 500_000
# The points per step are limited because inverting a grid transform takes microseconds per point.
_POINTS_PER_STEP = 4_000


def convert_ras_lps(points: ArrayLike) -> np.ndarray:
    """Convert points or vectors from RAS to LPS, or from LPS to RAS."""
    return np.asarray(points, float) * RAS_TO_LPS.diagonal()[:3]


def make_grid(ijk_to_ras: vtk.vtkMatrix4x4, extent: tuple[int, ...]) -> Grid:
    unit_grid = Grid((1, 1, 1), RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(ijk_to_ras) @ PATIENT_AXES)
    first_index, last_index = np.array(extent[4::-2]), np.array(extent[5::-2])
    return unit_grid.make_subgrid(first_index, last_index - first_index + 1)


def get_ijk_to_ras(grid: Grid) -> vtk.vtkMatrix4x4:
    return slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ grid.index_to_lps @ PATIENT_AXES.T)


def get_world_to_local(node: Node, applied_transform: Node | None = None) -> vtk.vtkGeneralTransform:
    """Return the transform from world coordinates to the local coordinates of `node`, through all its parents.

    If `node` is under `applied_transform`, the transform of a registration, that transform and its parents are
    excluded, so that the registration is not applied twice.
    """
    return get_transform_between(
        applied_transform if has_parent_transform(node, applied_transform) else None, node.GetParentTransformNode()
    )


def has_parent_transform(node: Node, transform: Node | None) -> bool:
    parent = node.GetParentTransformNode()
    return parent is not None and (parent is transform or has_parent_transform(parent, transform))


def get_transform_between(source: Node | None, target: Node | None) -> vtk.vtkGeneralTransform:
    """Return the transform from the coordinates under `source` to those under `target`. None denotes the world."""
    transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, transform)
    return transform


def concatenate_transforms(*transforms: vtk.vtkAbstractTransform) -> vtk.vtkGeneralTransform:
    """Return the composition of `transforms`, which are applied in argument order."""
    chain = vtk.vtkGeneralTransform()
    chain.PostMultiply()
    for transform in transforms:
        chain.Concatenate(transform)
    return chain


def get_linear_matrix(transform: vtk.vtkAbstractTransform) -> np.ndarray | None:
    """Return the 4 x 4 LPS matrix of `transform`, or None if it has a non-linear component."""
    linear = vtk.vtkTransform()
    if not slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(transform, linear):
        return None
    return RAS_TO_LPS @ slicer.util.arrayFromVTKMatrix(linear.GetMatrix()) @ RAS_TO_LPS


def apply_transform(transform: vtk.vtkAbstractTransform, points_lps: np.ndarray) -> Coroutine[np.ndarray]:
    ras = convert_ras_lps(points_lps).reshape(-1, 3)
    for start in range(0, len(ras), _POINTS_PER_STEP):
        chunk = ras[start : start + _POINTS_PER_STEP]
        input_points, output_points = vtk.vtkPoints(), vtk.vtkPoints()
        input_points.SetData(numpy_to_vtk(chunk))
        output_points.SetDataTypeToDouble()
        transform.TransformPoints(input_points, output_points)
        chunk[:] = vtk_to_numpy(output_points.GetData())
        yield None
    return convert_ras_lps(ras).reshape(np.shape(points_lps))


def sample_transform(
    transform: vtk.vtkAbstractTransform, sampling_grid: Grid, linear: np.ndarray | None = None
) -> Coroutine[Warp]:
    """Return `transform` as a `Warp` that is exact on `sampling_grid`. Its `linear` part is fitted if not given."""
    if (matrix := get_linear_matrix(transform)) is not None:
        return Warp(matrix)
    if linear is None:
        corners = sampling_grid.pad(1).get_corner_points()
        transformed_points = yield from apply_transform(transform, corners)
        linear = np.vstack([np.linalg.lstsq(np.insert(corners, 3, 1, axis=1), transformed_points)[0].T, [0, 0, 0, 1]])
    vectors = np.empty((*sampling_grid.shape, 3), np.float32)
    for k in range(sampling_grid.shape[0]):
        plane = sampling_grid.make_subgrid((k, 0, 0), (1, *sampling_grid.shape[1:]))
        points = plane.get_voxel_centres()
        displacements = (
            transform_points(np.linalg.inv(linear), (yield from apply_transform(transform, points))) - points
        )
        vectors[k] = Field.from_lps(displacements, plane).vectors[0]
    return Warp(linear, Field(vectors, sampling_grid))


def make_sampling_grid(grid: Grid) -> Grid:
    """Return `grid` with a coarser in-plane spacing, for sampling a transform.

    Every slice is kept, because the acquisition transform of a CT is only piecewise linear between slices.
    """
    in_plane_mm = max(1.5, np.sqrt(grid.shape[0] * grid.extent_mm[1:].prod() / _MAX_SAMPLE_COUNT))
    return grid.with_spacing(np.maximum(grid.spacing_mm, (0, in_plane_mm, in_plane_mm)))


def find_transformed_extent(
    grid: Grid, transform: vtk.vtkAbstractTransform, target_grid: Grid, margin_mm: float
) -> Coroutine[Grid]:
    """Return the bounding box of `grid` after `transform`, on the unbounded lattice of `target_grid`."""
    probe_grid = grid.with_spacing(np.maximum(grid.spacing_mm * (np.array(grid.shape) - 1) / 8, 1e-3))
    indices = target_grid.get_continuous_indices(
        (yield from apply_transform(transform, probe_grid.get_voxel_centres()))
    ).reshape(-1, 3)
    first_index, last_index = np.floor(indices.min(axis=0) + 0.01), np.ceil(indices.max(axis=0) - 0.01)
    return target_grid.make_subgrid(first_index, last_index - first_index + 1).pad(margin_mm)


def compute_array_digest(*arrays: np.ndarray, points: ArrayLike = ()) -> str:
    """Return a hash of `arrays` and `points`. Points are quantized to tolerate the rounding in a saved scene."""
    hasher = hashlib.sha1(np.floor(np.asarray(points) * 100 + np.pi % 1).astype(np.int64), usedforsecurity=False)
    for array in arrays:
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def compute_transform_digest(transform: vtk.vtkAbstractTransform, grid: Grid) -> str:
    """Return a hash of every vector of the grid components of `transform`, and of probe points in `grid`."""
    grid_components = _list_grid_components(transform)
    vectors = [
        vtk_to_numpy(component.GetDisplacementGrid().GetPointData().GetScalars()) for component in grid_components
    ]
    probe_points = (
        grid.get_corner_points()
        if grid_components
        else grid.with_spacing(grid.extent_mm / 6).get_voxel_centres().reshape(-1, 3)
    )
    transformed_points = [transform.TransformPoint(point) for point in convert_ras_lps(probe_points)]
    return compute_array_digest(*(component.astype(np.float32) + 0 for component in vectors), points=transformed_points)


def write_warp(node: Node, warp: Warp) -> Coroutine[None]:
    """Store `warp` in the transform node `node`. Slicer's "from parent" direction is fixed to moving, as in `Warp`."""
    linear = vtk.vtkTransform()
    linear.SetMatrix(slicer.util.vtkMatrixFromArray(RAS_TO_LPS @ warp.linear @ RAS_TO_LPS))
    if warp.field is None:
        node.SetAndObserveTransformFromParent(linear)
        return
    grid = warp.field.grid
    image = vtk.vtkImageData()
    image.SetDimensions(grid.shape[::-1])
    image.SetSpacing(grid.spacing_mm[::-1])
    image.SetOrigin(convert_ras_lps(grid.index_to_lps[:3, 3]))
    image.AllocateScalars(vtk.VTK_DOUBLE, 3)
    vectors = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(*grid.shape, 3)
    for k, plane in enumerate(warp.field.vectors):
        vectors[k] = convert_ras_lps(Field(plane, grid).to_lps())
        yield None
    directions = np.eye(4)
    directions[:3, :3] = convert_ras_lps(grid.axes.T[::-1]).T
    field = slicer.vtkOrientedGridTransform()
    field.SetDisplacementGridData(image)
    field.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(directions))
    field.SetInterpolationModeToLinear()
    node.SetAndObserveTransformFromParent(concatenate_transforms(field, linear))


def set_linear_interpolation(node: Node) -> None:
    """Set the grid components of `node` to linear interpolation.

    A transform file omits the interpolation mode, and Slicer loads a grid as cubic, which changes the mapping.
    """
    for component in _list_grid_components(node.GetTransformFromParent()):
        component.SetInterpolationModeToLinear()


def is_acquisition_transform(node: Node) -> bool:
    """Return whether `node` is the grid transform that Slicer's DICOM loader adds to an irregularly spaced series.

    It restores the series' frame of reference. It has one vector at each slice corner, and its name is editable.
    """
    components = _list_grid_components(node.GetTransformToParent())
    return len(components) == 1 and components[0].GetDisplacementGrid().GetDimensions()[:2] == (2, 2)


def _list_grid_components(transform: vtk.vtkAbstractTransform) -> list[vtk.vtkAbstractTransform]:
    components = vtk.vtkCollection()
    slicer.vtkMRMLTransformNode.FlattenGeneralTransform(components, transform)
    return [
        component for component in components if component.IsA("vtkGridTransform") and component.GetDisplacementGrid()
    ]
