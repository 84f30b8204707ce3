"""Sets the window, colour table and line style of display nodes."""

import numpy as np
import slicer

from SynthRegLib.preprocessing.modality import SOFT_TISSUE_WINDOW_HU, find_hounsfield_offset
from SynthRegSlicer.scene import segments, volumes
from SynthRegSlicer.scene.transforms import Node

_BLUE, _WHITE, _YELLOW, _RED = (0.1, 0.3, 1.0), (1.0, 1.0, 1.0), (1.0, 0.85, 0.1), (1.0, 0.1, 0.1)
_GREEN = (0.2, 0.9, 0.4)
_COLOR_MAPS = {
    "jacobian": ("MR/CT", {0.5: _BLUE, 1.0: _WHITE, 1.5: _RED}),
    "disagreement": ("mm", {1.0: _GREEN, 3.0: _YELLOW, 5.0: _RED}),
}


def get_or_create_display_node(node: Node) -> Node:
    """Return the display node of `node`, creating it if necessary."""
    if node.GetDisplayNode() is None:
        node.CreateDefaultDisplayNodes()
    return node.GetDisplayNode()


def get_window(volume: Node, modality: str) -> tuple[float, float]:
    """Return the (min, max) display window of `volume`.

    A manually set window is kept. The default is soft tissue for a CT, and percentiles 1 to 99.5 otherwise.
    """
    display = volume.GetDisplayNode()
    if display and not display.GetAutoWindowLevel():
        return display.GetWindowLevelMin(), display.GetWindowLevelMax()
    if modality == "ct":
        low, high = np.add(SOFT_TISSUE_WINDOW_HU, find_hounsfield_offset(volumes.get_local_volume(volume)))
    else:
        low, high = np.nanpercentile(volumes.sample_voxels(volume), (1, 99.5))
    return float(low), float(high)


def set_window(volume: Node, window: tuple[float, float], color_node_id: str = "vtkMRMLColorTableNodeGrey") -> Node:
    display = get_or_create_display_node(volume)
    with slicer.util.NodeModify(display):
        display.SetAutoWindowLevel(False)
        display.SetWindowLevelMinMax(*window)
        display.SetAndObserveColorNodeID(color_node_id)
    return display


def set_lower_threshold(display: Node, threshold: float) -> None:
    display.SetAutoThreshold(False)
    display.SetThreshold(threshold, 1e30)
    display.SetApplyThreshold(True)


def apply_color_map(volume: Node, map_name: str) -> None:
    """Display `volume` with a legend and a fixed colour scale, so that results are comparable.

    Disagreement below the minimum of the scale is transparent.
    """
    title, stops = _COLOR_MAPS[map_name]
    values = np.linspace(min(stops), max(stops), 256)
    table = slicer.mrmlScene.GetSingletonNode(f"SynthReg{map_name}", "vtkMRMLColorTableNode")
    if table is None:
        table = slicer.vtkMRMLColorTableNode()
        table.SetName(f"SynthReg {map_name} colours")
        table.SetSingletonTag(f"SynthReg{map_name}")
        table.SetTypeToUser()
        table = slicer.mrmlScene.AddNode(table)
    channels = [np.interp(values, list(stops), channel) for channel in zip(*stops.values(), strict=True)]
    with slicer.util.NodeModify(table):
        table.SetNumberOfColors(len(values))
        for index, color in enumerate(zip(*channels, strict=True)):
            table.SetColor(index, str(index), *color, 1.0)
    set_lower_threshold(
        set_window(volume, (values[0], values[-1]), table.GetID()), values[0] if map_name == "disagreement" else -1e30
    )
    # The legend node class is registered by the Colors module.
    if slicer.mrmlScene.IsNodeClassRegistered("vtkMRMLColorLegendDisplayNode"):
        legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(volume)
        legend.SetTitleText(title)
        legend.SetLabelFormat("%.1f")
        legend.SetNumberOfLabels(3)
        legend.SetSize(0.16, 0.6)


def set_contour_style(segmentation: Node, as_reference: bool = False) -> None:
    """Display `segmentation` with thick outlines in the segment colours, or thin white outlines if `as_reference`."""
    display = get_or_create_display_node(segmentation)
    with slicer.util.NodeModify(display):
        display.SetVisibility2DFill(False)
        display.SetVisibility2DOutline(True)
        display.SetSliceIntersectionThickness(1 if as_reference else 2)
        for segment_id in segments.list_segment_ids(segmentation) if as_reference else ():
            display.SetSegmentOverrideColor(segment_id, *_WHITE)


def restrict_display_to_views(node: Node, visible_views: list[Node], all_views: list[Node]) -> None:
    """Display `node` only in `visible_views`. If `visible_views` equals `all_views`, display it in every layout."""
    display = get_or_create_display_node(node)
    with slicer.util.NodeModify(display):
        display.SetVisibility(bool(visible_views))
        display.RemoveAllViewNodeIDs()
        for view in visible_views if visible_views != all_views else ():
            display.AddViewNodeID(view.GetID())


def update_legends() -> None:
    """Refresh the legends, whose visibility Slicer updates only when a view's layers are changed interactively."""
    for legend in slicer.util.getNodesByClass("vtkMRMLColorLegendDisplayNode"):
        legend.Modified()
