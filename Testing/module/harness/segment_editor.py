"""A fake Segment Editor, with its effects on the slice views and its handling of parent transforms."""

import SimpleITK as sitk
import slicer
import vtk

from Testing.module.harness import scene as nodes


class SegmentEditor:
    def __init__(self, calls):
        self._calls, self._segmentation, self._volume = calls, None, None

    def enter(self):
        """Select the scene's first segmentation if none is selected."""
        if self._segmentation is None:
            self._select_segmentation(slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSegmentationNode"))

    def setSegmentationNode(self, node):
        self._calls.append(node)
        self._select_segmentation(node)

    def setSourceVolumeNode(self, node):
        self._calls.append(node)
        self._select_volume(node)

    def _select_segmentation(self, node):
        if node is not self._segmentation:
            self._segmentation = node
            node.CreateDefaultDisplayNodes()
            self._select_volume(node.GetNodeReference(node.GetReferenceImageGeometryReferenceRole()))

    def _select_volume(self, volume):
        """Display a new source volume in each view that the segmentation is not excluded from, visible or not."""
        previous, self._volume = self._volume, volume
        if volume is None or volume is previous:
            return
        for composite_node in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
            view = slicer.mrmlScene.GetSingletonNode(composite_node.GetLayoutName(), "vtkMRMLSliceNode")
            is_displayed = volume.GetID() in (
                composite_node.GetBackgroundVolumeID(),
                composite_node.GetForegroundVolumeID(),
            )
            if not is_displayed and self._segmentation.GetDisplayNode().IsDisplayableInView(view.GetID()):
                composite_node.SetBackgroundVolumeID(volume.GetID())
                composite_node.SetForegroundVolumeID(None)


def paint_stroke(segmentation, name, world_mask):
    """Paint as the Paint effect does: through a linear parent chain, and with the identity for any other."""
    to_segmentation, parent = vtk.vtkMatrix4x4(), segmentation.GetParentTransformNode()
    if parent and parent.IsTransformToWorldLinear():
        parent.GetMatrixTransformFromWorld(to_segmentation)
    matrix = slicer.util.arrayFromVTKMatrix(to_segmentation) @ nodes.get_ijk_to_ras(world_mask)
    segmentation.GetSegmentation().AddEmptySegment("", name)
    nodes.paint_segment(segmentation, name, nodes.make_image(sitk.GetArrayFromImage(world_mask), matrix))
