"""A scene with the desktop application's module logics, and node factories independent of the code under test."""

import os
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkOSOpenGLRenderWindow")

import numpy as np
import SimpleITK as sitk
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

RAS = np.array([-1.0, -1.0, 1.0])
COLORS = {"prostate": (1.0, 0.35, 0.3), "bladder": (1.0, 0.85, 0.2), "rectum": (0.3, 0.75, 1.0)}


@cache
def initialize_scene():
    sys.path.append(str(Path(__file__).parents[3] / "SynthReg"))  # as one of the additional module paths
    scene, application = slicer.vtkMRMLScene(), slicer.vtkSlicerApplicationLogic()
    temporary_directory = TemporaryDirectory(prefix="slicer-")
    application.SetMRMLScene(scene)
    application.SetTemporaryPath(temporary_directory.name)
    application.SetSliceLogics(vtk.vtkCollection())
    cache_manager, io_manager = slicer.vtkCacheManager(), slicer.vtkDataIOManager()
    cache_manager.SetRemoteCacheDirectory(temporary_directory.name)
    io_manager.SetCacheManager(cache_manager)
    scene.SetCacheManager(cache_manager)
    scene.SetDataIOManager(io_manager)
    slicer.vtkMRMLSliceNode.AddDefaultSliceOrientationPresets(scene, True)
    logics = {
        "Colors": slicer.vtkSlicerColorLogic(),
        "Markups": slicer.vtkSlicerMarkupsLogic(),
        "Segmentations": slicer.vtkSlicerSegmentationsModuleLogic(),
        "SubjectHierarchy": slicer.vtkSlicerSubjectHierarchyModuleLogic(),
        "Transforms": slicer.vtkSlicerTransformLogic(),
        "Volumes": slicer.vtkSlicerVolumesLogic(),
    }
    application.SetHomeDirectory(temporary_directory.name)
    application.SetShareDirectory(".")
    Path(temporary_directory.name, "ColorFiles").mkdir()
    for name, logic in logics.items():
        application.SetModuleLogic(name, logic)
        logic.SetMRMLApplicationLogic(application)
        logic.SetMRMLScene(scene)
    application.SetColorLogic(logics["Colors"])
    logics["Colors"].AddDefaultColorNodes()
    # As in the desktop application. Otherwise the subject hierarchy of a closed scene can remain in use.
    for event in (scene.EndCloseEvent, scene.EndImportEvent):
        scene.AddObserver(event, lambda *_: slicer.vtkMRMLSubjectHierarchyNode.ResolveSubjectHierarchy(scene))
    slicer.mrmlScene = scene
    slicer.app = SimpleNamespace(applicationLogic=lambda: application, temporaryPath=temporary_directory.name)
    return SimpleNamespace(scene=scene, application=application, logics=logics, scratch=temporary_directory)


def create_logic():
    """Return a `Logic` without a panel, as a script creates it."""
    initialize_scene()
    from SynthRegSlicer.logic import Logic

    return Logic()


def get_ijk_to_ras(image):
    matrix = np.eye(4)
    matrix[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    matrix[:3, 3] = image.GetOrigin()
    return np.diag([*RAS, 1]) @ matrix


def make_image(array, ijk_to_ras):
    ijk_to_lps = np.diag([*RAS, 1]) @ ijk_to_ras
    spacing = np.linalg.norm(ijk_to_lps[:3, :3], axis=0)
    image = sitk.GetImageFromArray(array)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(ijk_to_lps[:3, 3].tolist())
    image.SetDirection((ijk_to_lps[:3, :3] / spacing).ravel().tolist())
    return image


def add_volume(image, name):
    return slicer.util.addVolumeFromArray(sitk.GetArrayFromImage(image), get_ijk_to_ras(image), name)


def get_image(volume_node):
    matrix = vtk.vtkMatrix4x4()
    volume_node.GetIJKToRASMatrix(matrix)
    return make_image(slicer.util.arrayFromVolume(volume_node), slicer.util.arrayFromVTKMatrix(matrix))


def make_labelmap(mask):
    image = slicer.vtkOrientedImageData()
    image.SetDimensions(mask.GetSize())
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(get_ijk_to_ras(mask)))
    image.GetPointData().SetScalars(numpy_to_vtk(sitk.GetArrayFromImage(mask).astype(np.uint8).ravel(), deep=True))
    return image


def add_segmentation(masks, name):
    """`masks` maps names to SimpleITK masks, or lists such pairs."""
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", name)
    node.CreateDefaultDisplayNodes()
    for index, (label, mask) in enumerate(masks.items() if hasattr(masks, "items") else masks):
        color = COLORS.get(label.lower().strip(), (0.2, index % 50 / 50, 0.6))
        node.AddSegmentFromBinaryLabelmapRepresentation(make_labelmap(mask), label, color, f"Segment_{index}")
    return node


def get_segment_id(node, name):
    return node.GetSegmentation().GetSegmentIdBySegmentName(name)


def paint_segment(node, name, mask):
    """Replace the labelmap of segment `name` with `mask`, using the same call as the Segment Editor."""
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    assert logic.SetBinaryLabelmapToSegment(make_labelmap(mask), node, get_segment_id(node, name), logic.MODE_REPLACE)


def get_segment_mask(node, name_or_id, reference_image):
    """Return the segment's mask on the grid of `reference_image`, ignoring parent transforms."""
    image = slicer.vtkOrientedImageData()
    node.GetBinaryLabelmapRepresentation(get_segment_id(node, name_or_id) or name_or_id, image)
    if image.IsEmpty():
        return np.zeros(reference_image.GetSize()[::-1], bool)
    matrix, extent_offset = vtk.vtkMatrix4x4(), np.eye(4)
    image.GetImageToWorldMatrix(matrix)
    extent_offset[:3, 3] = image.GetExtent()[::2]
    array = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    segment_image = make_image(array, slicer.util.arrayFromVTKMatrix(matrix) @ extent_offset)
    return (
        sitk.GetArrayFromImage(
            sitk.Resample(segment_image, reference_image, sitk.Transform(), sitk.sitkNearestNeighbor)
        )
        > 0
    )


def add_points(points_lps, name):
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLMarkupsFiducialNode", name)
    for point in np.asarray(points_lps) * RAS:
        node.AddControlPoint(point)
    return node


def add_linear_transform(translation_ras=(0, 0, 0), degrees=0, axis=(1, 2, 3), parent=None):
    transform = vtk.vtkTransform()
    transform.Translate(translation_ras)
    transform.RotateWXYZ(degrees, axis)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    node.SetMatrixTransformToParent(transform.GetMatrix())
    return set_parent_transform(parent, node)


def add_sinusoidal_transform(amplitude_mm, phase=0.0, parent=None):
    """Add a smooth grid transform that covers a 600 mm cube."""
    z, y, x = np.mgrid[-300:301:15, -300:301:15, -300:301:15] / 60 + phase
    vectors = amplitude_mm * np.stack([np.sin(y), np.cos(z), np.sin(x)], axis=-1)
    grid = vtk.vtkImageData()
    grid.SetDimensions(vectors.shape[:3])
    grid.SetSpacing(15, 15, 15)
    grid.SetOrigin(-300, -300, -300)
    grid.GetPointData().SetScalars(numpy_to_vtk(vectors.reshape(-1, 3), deep=True))
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(grid)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode")
    node.SetAndObserveTransformFromParent(transform)
    return set_parent_transform(parent, node)


def set_parent_transform(parent, node):
    node.SetAndObserveTransformNodeID(parent.GetID() if parent else None)
    return node


def transform_points(transform_node, points_lps, inverse=False):
    """Return `points_lps` mapped by Slicer through `transform_node` to world coordinates, or back if `inverse`."""
    transform = vtk.vtkGeneralTransform()
    (transform_node.GetTransformFromWorld if inverse else transform_node.GetTransformToWorld)(transform)
    return np.array([transform.TransformPoint(point) for point in np.asarray(points_lps) * RAS]) * RAS


def save_and_reopen(path):
    assert slicer.mrmlScene.WriteToMRB(str(path))
    slicer.mrmlScene.Clear(0)
    assert slicer.mrmlScene.ReadFromMRB(str(path))
