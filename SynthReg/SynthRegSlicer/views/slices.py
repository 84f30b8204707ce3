"""Sets the layout, and the layers and position of each slice view."""

from dataclasses import dataclass

import numpy as np
import slicer

from SynthRegSlicer.scene import transforms
from SynthRegSlicer.scene.transforms import Node

_Layouts = slicer.vtkMRMLLayoutNode
# Maps each view count to its layout. The view names are in row-major order.
_LAYOUTS = {
    2: (_Layouts.SlicerLayoutSideBySideView, ("Red", "Yellow")),
    3: (_Layouts.SlicerLayoutFourUpView, ("Red", "Green", "Yellow")),
    4: (_Layouts.SlicerLayoutTwoOverTwoView, ("Red", "Slice4", "Green", "Yellow")),
}
_ORIENTATIONS = ("Axial", "Coronal", "Sagittal")


@dataclass(frozen=True)
class Pane:
    background: Node
    foreground: Node | None = None
    opacity: float = 0.5
    is_additive: bool = False
    """Whether the two layers are composited by addition instead of alpha blending."""
    overlays: tuple[Node | None, ...] = ()
    """The segmentations, points and transforms that are displayed in the view."""
    is_linked: bool = True


def get_view_names(view_count: int) -> tuple[str, ...]:
    return _LAYOUTS[view_count][1]


def apply_layout(panes: list[Pane]) -> list[Node]:
    """Apply `panes` and return their slice nodes. Three panes are orthogonal; two or four are all axial."""
    layout, names = _LAYOUTS[len(panes)]
    if layout_node := slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode"):
        layout_node.SetViewArrangement(layout)  # the application creates any missing view before this returns
    views = []
    for index, (name, pane) in enumerate(zip(names, panes, strict=True)):
        view, composite_node = (
            _get_or_create_view_node(name, "vtkMRMLSliceNode"),
            _get_or_create_view_node(name, "vtkMRMLSliceCompositeNode"),
        )
        view.SetOrientation(_ORIENTATIONS[index if len(panes) == 3 else 0])
        with slicer.util.NodeModify(composite_node):
            composite_node.SetBackgroundVolumeID(pane.background.GetID())
            composite_node.SetForegroundVolumeID(pane.foreground.GetID() if pane.foreground else None)
            composite_node.SetLabelVolumeID(None)
            composite_node.SetForegroundOpacity(pane.opacity)
            composite_node.SetCompositing(composite_node.Add if pane.is_additive else composite_node.Alpha)
            composite_node.SetLinkedControl(pane.is_linked)
            composite_node.SetHotLinkedControl(pane.is_linked)
        views.append(view)
    for name in set(get_view_names(4)) - set(names):  # a change of layout must not reveal another patient's scan
        if composite_node := slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode"):
            composite_node.SetBackgroundVolumeID(panes[0].background.GetID())
            composite_node.SetForegroundVolumeID(None)
            composite_node.SetLabelVolumeID(None)
    return views


def get_view_centre(view: Node) -> np.ndarray:
    """Return the LPS point at the centre of `view`."""
    centre_xy = [size / 2 for size in view.GetDimensions()[:2]]
    return transforms.convert_ras_lps(view.GetXYToRAS().MultiplyPoint((*centre_xy, 0, 1))[:3])


def centre_view(view: Node, point_lps: np.ndarray, width_mm: float | None = None) -> None:
    if width_mm:
        columns, rows, _ = view.GetDimensions()
        view.SetFieldOfView(width_mm, width_mm * rows / columns, view.GetFieldOfView()[2])
    view.SetXYZOrigin(0, 0, 0)
    view.JumpSliceByCentering(*transforms.convert_ras_lps(point_lps))


def set_foreground_opacity(opacity: float) -> None:
    for name in get_view_names(4):
        if composite_node := slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode"):
            composite_node.SetForegroundOpacity(opacity)


def _get_or_create_view_node(name: str, class_name: str) -> Node:
    """Return the `class_name` node of the view `name`, creating it if it does not exist."""
    if node := slicer.mrmlScene.GetSingletonNode(name, class_name):
        return node
    node = slicer.mrmlScene.CreateNodeByClass(class_name)
    node.UnRegister(None)
    node.SetLayoutName(name)
    return slicer.mrmlScene.AddNode(node)
