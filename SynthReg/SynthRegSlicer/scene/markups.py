"""Reads and writes markups point lists and regions of interest."""

import numpy as np
import slicer
import vtk

from SynthRegLib.grid.volume import Volume
from SynthRegSlicer.scene import transforms
from SynthRegSlicer.scene.transforms import Node

_REGION_VOXELS_PER_AXIS = 32


def read_points(node: Node, applied_transform: Node | None = None) -> np.ndarray:
    """Return the defined control points of `node` as (n, 3) world coordinates in LPS."""
    local_to_world = transforms.get_world_to_local(node, applied_transform).GetInverse()
    points = [
        local_to_world.TransformPoint(node.GetNthControlPointPositionVector(index))
        for index in _list_defined_indices(node)
    ]
    return transforms.convert_ras_lps(np.reshape(points, (-1, 3)))


def write_points(node: Node, points_lps: np.ndarray) -> None:
    node.RemoveAllControlPoints()
    for point in transforms.convert_ras_lps(points_lps):
        node.AddControlPointWorld(vtk.vtkVector3d(point))


def lock_points(node: Node, points_lps: list[list[float]], applied_transform: Node) -> None:
    """Lock the control points of `node` that are in `points_lps`, and unlock the others."""
    for index, point in zip(_list_defined_indices(node), read_points(node, applied_transform), strict=True):
        node.SetNthControlPointLocked(
            index, any(np.allclose(point, locked_point, atol=1e-3) for locked_point in points_lps)
        )


def start_point_placement(node: Node) -> None:
    """Enter place mode, so that the next click in a view adds one control point to `node`."""
    selection = slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton")
    selection.SetReferenceActivePlaceNodeClassName(node.GetClassName())
    selection.SetActivePlaceNodeID(node.GetID())
    interaction = slicer.mrmlScene.GetNodeByID("vtkMRMLInteractionNodeSingleton")
    interaction.SetPlaceModePersistence(False)
    interaction.SetCurrentInteractionMode(interaction.Place)


def read_region(node: Node) -> Volume:
    """Return a mask that covers the region-of-interest box `node`."""
    size_mm = np.zeros(3)
    node.GetSizeWorld(size_mm)
    size_mm = size_mm[::-1]
    spacing_mm = np.maximum(size_mm, 1) / _REGION_VOXELS_PER_AXIS
    grid = transforms.make_grid(node.GetObjectToWorldMatrix(), (0,) * 6)
    grid = grid.make_subgrid(
        (spacing_mm - size_mm) / 2 / grid.spacing_mm, (_REGION_VOXELS_PER_AXIS,) * 3, spacing_mm / grid.spacing_mm
    )
    return Volume(np.ones(grid.shape, bool), grid)


def _list_defined_indices(node: Node) -> list[int]:
    indices = range(node.GetNumberOfControlPoints())
    return [index for index in indices if node.GetNthControlPointPositionStatus(index) == node.PositionDefined]
