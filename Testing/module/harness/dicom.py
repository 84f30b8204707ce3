"""Fakes of Slicer's DICOM database, and of the scene attributes that its DICOM module and SlicerRT set."""

import numpy as np
import pydicom
import slicer
import vtk
from pydicom.uid import generate_uid
from vtk.util.numpy_support import numpy_to_vtk

from SynthRegLib.grid.volume import Volume
from Testing import dicom_files
from Testing.module.harness import scene as nodes


class DicomDatabase:
    def __init__(self, directory):
        self._directory, self._headers = directory, {}

    def insert(self, paths):
        self._headers |= {str(path): pydicom.dcmread(path, stop_before_pixels=True) for path in paths}

    def fileForInstance(self, uid):
        return next((path for path, header in self._headers.items() if uid == header.SOPInstanceUID), "")

    def filesForSeries(self, uid):
        return tuple(path for path, header in self._headers.items() if uid == header.SeriesInstanceUID)

    def fileValue(self, path, tag):
        element = self._headers[path].get(int(tag.replace(",", ""), 16))
        return "" if element is None else str(element.value)

    def add_series(self, volume, modality, **tags):
        """Save `volume` as a DICOM series, insert it in the subject hierarchy, and return its first header."""
        headers = dicom_files.make_slices(Volume.from_sitk(nodes.get_image(volume)), modality, **tags)
        directory = dicom_files.save_datasets(headers, self._directory / headers[0].SeriesInstanceUID)
        self.insert(directory.iterdir())
        volume.SetAttribute("DICOM.instanceUIDs", " ".join(header.SOPInstanceUID for header in headers))
        attributes = {"DICOM.Modality": modality, "DICOM.FrameOfReferenceUID": headers[0].FrameOfReferenceUID}
        _insert_in_hierarchy(volume, headers[0], attributes)
        return headers[0]

    def add_structure_set(self, series, centre_lps, types, **tags):
        """Store an RTSTRUCT with a cylinder for each name in `types`, and load it as SlicerRT does: without types."""
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        circle = 15 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) + centre_lps
        contours = [circle + np.array([0, 0, height]) for height in range(-12, 13, 4)]
        header = dicom_files.make_structure_set(dict.fromkeys(types, contours), series.FrameOfReferenceUID)
        header.update({key: series.get(key) for key in ("PatientID", "PatientName", "StudyInstanceUID")} | tags)
        header.SeriesInstanceUID = generate_uid()
        for observation, rt_type in zip(header.RTROIObservationsSequence, types.values(), strict=True):
            observation.RTROIInterpretedType = rt_type
        self.insert([dicom_files.save_dataset(header, self._directory / f"{header.SOPInstanceUID}.dcm")])

        node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSegmentationNode", "Structure set")
        node.GetSegmentation().SetSourceRepresentationName("Planar contour")
        for number, name in enumerate(types, start=1):
            segment = slicer.vtkSegment()
            segment.SetName(name)
            segment.AddRepresentation("Planar contour", _create_polylines(contours))
            segment.SetTag("DicomRtImport.RoiNumber", str(number))
            node.GetSegmentation().AddSegment(segment)
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        if item := hierarchy.GetItemByUID("DICOM", series.SeriesInstanceUID):
            node.SetReferenceImageGeometryParameterFromVolumeNode(hierarchy.GetItemDataNode(item))
        item = _insert_in_hierarchy(node, header, {"DicomRtImport.RoiReferencedSeriesUid": series.SeriesInstanceUID})
        hierarchy.SetItemUID(item, "DICOMInstanceUID", header.SOPInstanceUID)
        return node


def _create_polylines(contours):
    points, lines, poly_data = vtk.vtkPoints(), vtk.vtkCellArray(), vtk.vtkPolyData()
    for contour in contours:
        indices = [points.InsertNextPoint(point) for point in contour * nodes.RAS]
        lines.InsertNextCell(len(indices) + 1, [*indices, indices[0]])
    poly_data.SetPoints(points)
    poly_data.SetLines(lines)
    return poly_data


def _insert_in_hierarchy(node, header, attributes):
    """Only the first series with a patient ID sets the patient's attributes. Empty ones get placeholders."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)
    hierarchy.SetItemUID(item, "DICOM", header.SeriesInstanceUID)
    for name, value in attributes.items():
        hierarchy.SetItemAttribute(item, name, value)
    patient_id = header.PatientID or f"Patient-{header.StudyInstanceUID}"
    is_new_patient = not hierarchy.GetItemByUID("DICOM", patient_id)
    slicer.vtkSlicerSubjectHierarchyModuleLogic.InsertDicomSeriesInHierarchy(
        hierarchy, patient_id, header.StudyInstanceUID, header.SeriesInstanceUID
    )
    if is_new_patient:
        values = {key: header.get(key, "") for key in ("PatientBirthDate", "PatientSex")}
        for key, value in (values | {"PatientID": patient_id, "PatientName": header.PatientName or "No name"}).items():
            hierarchy.SetItemAttribute(hierarchy.GetItemByUID("DICOM", patient_id), f"DICOM.{key}", str(value))
    return item


def add_acquisition_transform(volume, offset_mm, parent=None):
    """Add a parent grid transform to `volume` that displaces all slices but the first by `offset_mm`."""
    columns, rows, slice_count = volume.GetImageData().GetDimensions()
    directions, grid = vtk.vtkMatrix4x4(), vtk.vtkImageData()
    volume.GetIJKToRASDirectionMatrix(directions)
    vectors = np.zeros((slice_count, 2, 2, 3))
    vectors[1:] = offset_mm * slicer.util.arrayFromVTKMatrix(directions)[:3, 2]
    grid.SetOrigin(volume.GetOrigin())
    grid.SetDimensions(2, 2, slice_count)
    grid.SetSpacing(np.multiply(volume.GetSpacing(), (columns, rows, 1)))
    grid.GetPointData().SetScalars(numpy_to_vtk(vectors.reshape(-1, 3), deep=True))
    transform = slicer.vtkOrientedGridTransform()
    transform.SetGridDirectionMatrix(directions)
    transform.SetDisplacementGridData(grid)
    node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLGridTransformNode", f"{volume.GetName()} acquisition transform")
    node.SetAndObserveTransformToParent(transform)
    return nodes.set_parent_transform(nodes.set_parent_transform(parent, node), volume).GetParentTransformNode()
