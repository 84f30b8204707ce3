"""Display-only nodes, which are hidden from node selectors and are not saved with the scene."""

import numpy as np
import slicer
import vtk

from SynthRegLib.grid.volume import Volume
from SynthRegLib.worker.protocol import run_to_completion
from SynthRegSlicer.scene import nodes, transforms, volumes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import display

_TEMPORARY_ATTRIBUTE = "SynthReg.Prop"
_TILE_SIZE_MM = 25.0


def remove_all_nodes() -> None:
    """Remove all temporary nodes from the scene."""
    for node in [node for node in slicer.mrmlScene.GetNodes() if node.GetAttribute(_TEMPORARY_ATTRIBUTE)]:
        nodes.remove_node(node)


def add_transform(from_parent: vtk.vtkAbstractTransform | None = None) -> Node:
    """Add a temporary transform node, which is the identity unless `from_parent` is given."""
    node = _add_node(nodes.TRANSFORM, "SynthReg view")
    if from_parent is not None:
        node.SetAndObserveTransformFromParent(from_parent)
    return node


def add_volume_alias(volume: Node, name: str, parent: Node | None) -> Node:
    """Add a volume that shares the image data of `volume`, with a separate parent transform and display node."""
    node = _add_node(nodes.VOLUME, name)
    node.CopyOrientation(volume)
    node.SetAndObserveImageData(volume.GetImageData())
    node.SetAndObserveTransformNodeID(parent.GetID() if parent else None)
    return node


def add_segmentation_copy(segmentation: Node, parent: Node) -> Node:
    node = _add_node(nodes.SEGMENTATION, segmentation.GetName())
    node.GetSegmentation().DeepCopy(segmentation.GetSegmentation())
    node.SetAndObserveTransformNodeID(parent.GetID())
    display.set_contour_style(node)
    return node


def add_checkerboard(volume: Node, window: tuple[float, float]) -> Node:
    """Add a copy of `volume` in which alternate cubes are transparent."""
    source = volumes.get_local_volume(volume)
    z, y, x = (
        (np.arange(size) * spacing_mm // _TILE_SIZE_MM % 2).astype(bool)
        for size, spacing_mm in zip(source.grid.shape, source.grid.spacing_mm, strict=True)
    )
    intensities, in_plane_parity = np.empty(source.grid.shape, np.uint8), y[:, None] ^ x
    for k, plane in enumerate(source.array):
        intensities[k] = np.clip((plane - window[0]) * (255 / max(window[1] - window[0], 1e-30)), 1, 255) * (
            in_plane_parity ^ z[k]
        )
    node = _add_node(nodes.VOLUME, f"{volume.GetName()} tiles")
    run_to_completion(volumes.write_volume(node, Volume(intensities, source.grid)))
    display_node = display.set_window(node, (0, 255))
    display_node.SetInterpolate(False)
    display.set_lower_threshold(display_node, 1)
    return node


def add_deformation_grid(full_transform: Node, rigid_transform: Node, region: Node) -> Node:
    """Add a grid display, over `region`, of `full_transform` with `rigid_transform` factored out."""
    node = add_transform(
        transforms.concatenate_transforms(
            transforms.get_transform_between(None, full_transform),
            transforms.get_transform_between(rigid_transform, None),
        )
    )
    display_node = display.get_or_create_display_node(node)
    with slicer.util.NodeModify(display_node):
        display_node.SetVisualizationMode(display_node.VIS_MODE_GRID)
        display_node.SetGridSpacingMm(10)
        display_node.SetGridResolutionMm(2.5)
        display_node.SetAndObserveRegionNode(region)
        display_node.SetVisibility2D(True)
        display_node.SetVisibility3D(False)
        display_node.SetSliceIntersectionThickness(1)
        # Use green, because the default grey is invisible on a CT.
        display_node.GetColorMap().AddRGBPoint(1, 0, 1, 0)
    _mark_node_temporary(display_node.GetColorNode())
    return node


def _add_node(class_name: str, name: str) -> Node:
    node = getattr(slicer, class_name)()
    node.SetName(name)
    node = slicer.mrmlScene.AddNode(_mark_node_temporary(node))
    display.get_or_create_display_node(node).SetSaveWithScene(False)
    return node


def _mark_node_temporary(node: Node) -> Node:
    node.SetAttribute(_TEMPORARY_ATTRIBUTE, "1")
    node.SetHideFromEditors(True)
    node.SetSaveWithScene(False)
    return node
