"""Validates, adds and removes nodes and subject hierarchy folders."""

import slicer

from SynthRegLib.errors import InputError
from SynthRegSlicer.scene.transforms import Node

VOLUME = "vtkMRMLScalarVolumeNode"
SEGMENTATION = "vtkMRMLSegmentationNode"
TRANSFORM = "vtkMRMLTransformNode"
POINTS = "vtkMRMLMarkupsFiducialNode"
REGION = "vtkMRMLMarkupsROINode"
TABLE = "vtkMRMLTableNode"
PARAMETER_NODE = "vtkMRMLScriptedModuleNode"

_CLASS_DESCRIPTIONS = {
    VOLUME: "a volume",
    SEGMENTATION: "a segmentation",
    TRANSFORM: "a transform",
    POINTS: "a point list",
}


def is_node_type(value: object, class_name: str) -> bool:
    return isinstance(value, slicer.vtkMRMLNode) and bool(value.IsA(class_name))


def check_node(description: str, value: Node, class_name: str) -> None:
    """Raise `InputError` unless `value` is a `class_name` node in the scene. `description` starts the message."""
    if not is_node_type(value, class_name):
        actual = (
            f"the {value.GetNodeTagName()} node '{value.GetName()}'"
            if is_node_type(value, "vtkMRMLNode")
            else repr(value)
        )
        raise InputError(
            f"{description} must be {_CLASS_DESCRIPTIONS[class_name]} node, and is {actual[:80]}. "
            "Load one and pass its node."
        )
    if not is_in_scene(value):
        raise InputError(f"{description} '{value.GetName()}' is no longer in the scene. Load it again.")


def is_in_scene(node: Node | None) -> bool:
    return node is not None and bool(slicer.mrmlScene.IsNodePresent(node))


def add_node(class_name: str, name: str, folder_id: int | None = None) -> Node:
    node = slicer.mrmlScene.AddNewNodeByClass(class_name, slicer.mrmlScene.GenerateUniqueName(name))
    move_node_to_folder(node, folder_id)
    return node


def move_node_to_folder(node: Node, folder_id: int | None) -> None:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if folder_id and (item := hierarchy.GetItemByDataNode(node)):
        hierarchy.SetItemParent(item, folder_id)
    elif folder_id:
        hierarchy.CreateItem(folder_id, node)


def add_folder(name: str, sibling: Node | None = None) -> int:
    """Add a subject hierarchy folder as a sibling of the node `sibling`, and return its item ID."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(sibling) if sibling else 0
    parent = hierarchy.GetItemParent(item) if item else hierarchy.GetSceneItemID()
    return hierarchy.CreateFolderItem(parent, name)


def get_parent_folder(node: Node | None) -> int | None:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node) if node else 0
    return hierarchy.GetItemParent(item) if item else None


def remove_empty_folder(folder_id: int | None) -> None:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if folder_id and hierarchy.GetItemLevel(folder_id) == "Folder" and not hierarchy.GetNumberOfItemChildren(folder_id):
        hierarchy.RemoveItem(folder_id)


def remove_node(node: Node | None) -> None:
    """Remove `node`, its display nodes and its hierarchy item. Only the desktop application cascades the removal."""
    if node is None or not is_in_scene(node):
        return
    display_indices = range(node.GetNumberOfDisplayNodes()) if node.IsA("vtkMRMLDisplayableNode") else ()
    for display in [node.GetNthDisplayNode(index) for index in display_indices]:
        remove_node(display)
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    if item := hierarchy.GetItemByDataNode(node):
        hierarchy.RemoveItem(item, False, True)
    slicer.mrmlScene.RemoveNode(node)
