"""Wrappers for the calls that exist only in the desktop application. The tests replace those calls with stubs."""

from typing import Any

import ctk
import qt
import slicer

from SynthRegSlicer.scene.transforms import Node


def create_node_selector(class_names: list[str], none_text: str) -> Any:
    selector = slicer.qMRMLNodeComboBox()
    selector.nodeTypes = class_names
    selector.showChildNodeTypes = False
    selector.noneEnabled = True  # otherwise the selector selects a node automatically
    selector.noneDisplay = none_text
    selector.addEnabled = selector.removeEnabled = False
    selector.setMRMLScene(slicer.mrmlScene)
    return selector


def create_collapsible_section(title: str, collapsed: bool) -> Any:
    button = ctk.ctkCollapsibleButton()
    button.text = title
    button.collapsed = collapsed
    return button


def load_data() -> None:
    slicer.util.openAddDataDialog()


def load_dicom() -> None:
    slicer.util.selectModule("DICOM")


def edit_segments(segmentation: Node, volume: Node) -> None:
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(segmentation)
    editor.setSourceVolumeNode(volume)


def choose_directory(title: str) -> str:
    return qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title)


def choose_file(title: str, name_filter: str) -> str:
    return qt.QFileDialog.getOpenFileName(slicer.util.mainWindow(), title, "", name_filter)


def choose_new_file(title: str, default_name: str, name_filter: str) -> str:
    """Return the path chosen in a save dialog, or "" if cancelled. The dialog confirms an overwrite."""
    return qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), title, default_name, name_filter)


def open_file(path: str) -> None:
    qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(path))
