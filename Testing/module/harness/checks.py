"""Metrics and scene queries shared by the module tests."""

import numpy as np
import SimpleITK as sitk
import slicer

from SynthRegLib.grid.geometry import Grid
from Testing.module.harness.scene import get_ijk_to_ras, get_segment_mask, make_image, transform_points
from Testing.oblique import make_ball


def compute_dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def to_array(image):
    return sitk.GetArrayFromImage(image) > 0


def make_sphere(reference_image, centre_lps, radius_mm):
    return make_ball(Grid.from_sitk(reference_image), centre_lps, radius_mm).to_sitk()


def compute_centroid(node, name, reference_image):
    return (
        Grid.from_sitk(reference_image)
        .get_physical_points(np.argwhere(get_segment_mask(node, name, reference_image)))
        .mean(axis=0)
    )


def compute_error_mm(transform, phantom, mr_points=None):
    mapped_points = transform_points(transform, phantom.mr_points if mr_points is None else mr_points)
    return np.linalg.norm(mapped_points - phantom.ct_points, axis=1)


def get_final_metrics(result, name):
    return next(row for row in result.rows if row["structure"] == name and row["stage"] == "after")


def list_segment_names(node):
    segmentation = node.GetSegmentation()
    return [segmentation.GetSegment(segment_id).GetName() for segment_id in segmentation.GetSegmentIDs()]


def list_scene_contents():
    """Return the IDs of user-visible nodes and the names of subject hierarchy folders."""
    hierarchy, items = slicer.mrmlScene.GetSubjectHierarchyNode(), []
    hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), items, True)
    storable_ids = [node.GetID() for node in slicer.mrmlScene.GetNodes() if node.IsA("vtkMRMLStorableNode")]
    parameter_node_ids = [node.GetID() for node in slicer.util.getNodesByClass("vtkMRMLScriptedModuleNode")]
    folder_item_names = [hierarchy.GetItemName(item) for item in items if not hierarchy.GetItemDataNode(item)]
    return sorted(
        name
        for name in storable_ids + parameter_node_ids + folder_item_names
        if "Singleton" not in name and "NodeSynthReg" not in name
    )


def make_displaced_copy(image, transform):
    """Return a copy of `image` that has the original world position when under the linear `transform` node."""
    to_world = slicer.util.arrayFromTransformMatrix(transform, toWorld=True)
    return make_image(sitk.GetArrayFromImage(image), np.linalg.inv(to_world) @ get_ijk_to_ras(image))


def tag_patient(volume, patient_id, modality="", frame=""):
    """Insert `volume` under a patient and a study in the subject hierarchy, as Slicer's DICOM module does."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    subject = hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Simulated")
    hierarchy.SetItemAttribute(subject, "DICOM.PatientID", patient_id)
    study = hierarchy.CreateStudyItem(subject, "Study")
    item = hierarchy.GetItemByDataNode(volume) or hierarchy.CreateItem(study, volume)
    hierarchy.SetItemParent(item, study)
    for name, value in (("DICOM.Modality", modality), ("DICOM.FrameOfReferenceUID", frame)):
        if value:
            hierarchy.SetItemAttribute(item, name, value)
