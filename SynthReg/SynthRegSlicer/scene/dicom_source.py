"""Reads the DICOM provenance of a volume or a segmentation from the scene and the DICOM database."""

from collections.abc import Iterator

import slicer

from SynthRegLib.patient_identity import PatientIdentity
from SynthRegSlicer.scene import nodes
from SynthRegSlicer.scene.transforms import Node

# Maps each `PatientIdentity` field to (subject hierarchy attribute, DICOM tag).
_PATIENT_TAGS = {
    "patient_id": ("DICOM.PatientID", "0010,0020"),
    "name": ("DICOM.PatientName", "0010,0010"),
    "birth_date": ("DICOM.PatientBirthDate", "0010,0030"),
    "sex": ("DICOM.PatientSex", "0010,0040"),
}


def _walk_ancestors(node: Node) -> Iterator[int]:
    """Yield the subject hierarchy item of `node`, and then each of its ancestors."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    while item and item != hierarchy.GetSceneItemID():
        yield item
        item = hierarchy.GetItemParent(item)


def _get_inherited_attribute(node: Node, name: str) -> str:
    """Return the subject hierarchy attribute `name` of `node`, or of its nearest ancestor that has it."""
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    return next(filter(None, (hierarchy.GetItemAttribute(item, name) for item in _walk_ancestors(node))), "")


def _get_uid(node: Node, name: str) -> str:
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node)
    return hierarchy.GetItemUID(item, name) if item else ""


def get_series_uid(node: Node) -> str:
    return _get_uid(node, "DICOM")


def get_instance_uids(node: Node) -> list[str]:
    return (node.GetAttribute("DICOM.instanceUIDs") or _get_uid(node, "DICOMInstanceUID")).split()


def get_referenced_uids(segmentation: Node) -> tuple[str, list[str]]:
    """Return the UIDs of the series (recorded by SlicerRT) and of the images that a DICOM segmentation refers to."""
    series_uid = _get_inherited_attribute(segmentation, "DicomRtImport.RoiReferencedSeriesUid")
    return series_uid, _get_inherited_attribute(segmentation, "DICOM.ReferencedInstanceUIDs").split()


def get_geometry_volume(segmentation: Node) -> Node | None:
    return segmentation.GetNodeReference(segmentation.GetReferenceImageGeometryReferenceRole())


def find_database_file(instance_uids: list[str], series_uid: str = "") -> str:
    """Return one file of `instance_uids` or `series_uid` from Slicer's DICOM database, or an empty string."""
    if (database := getattr(slicer, "dicomDatabase", None)) is None:
        return ""
    path = database.fileForInstance(instance_uids[0]) if instance_uids else ""
    return path or next(iter(database.filesForSeries(series_uid) if series_uid else ()), "")


def read_database_tag(path: str, tag: str) -> str:
    return slicer.dicomDatabase.fileValue(path, tag).strip() if path else ""


def read_modality(volume: Node) -> str:
    modality = _get_inherited_attribute(volume, "DICOM.Modality").lower()
    return modality if modality in ("ct", "mr") else "other" if modality else "auto"


def read_patient_identity(node: Node) -> PatientIdentity:
    """Return the patient of a volume or a segmentation, without the placeholders that Slicer stores for empty tags.

    The subject hierarchy has one item for each patient ID, with the attributes of the first series that was loaded.
    A second patient with the same ID is therefore detectable only in the DICOM database, which takes precedence.
    """
    hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
    parent = nodes.get_parent_folder(node)
    has_dicom_hierarchy = get_series_uid(node) or (parent and hierarchy.GetItemLevel(parent) in ("Study", "Patient"))
    if node.IsA(nodes.SEGMENTATION) and not has_dicom_hierarchy:  # result folders are always under the CT's study
        node = get_geometry_volume(node) or node
    path = find_database_file(get_instance_uids(node))
    database_values = {field: read_database_tag(path, tag) for field, (_, tag) in _PATIENT_TAGS.items()}
    if any(database_values.values()):
        return PatientIdentity(**database_values)
    studies = (item for item in _walk_ancestors(node) if hierarchy.GetItemLevel(item) == "Study")
    study_uid = next((hierarchy.GetItemUID(item, "DICOM") for item in studies), "")
    study_uid = study_uid or _get_inherited_attribute(node, "DICOM.StudyInstanceUID")
    placeholders = ("No name", study_uid, f"Patient-{study_uid}")
    values = {field: _get_inherited_attribute(node, name).strip() for field, (name, _) in _PATIENT_TAGS.items()}
    return PatientIdentity(**{field: value for field, value in values.items() if value not in placeholders})


def read_frame_of_reference(volume: Node) -> str:
    return _get_inherited_attribute(volume, "DICOM.FrameOfReferenceUID")


def list_dicom_files(volume: Node) -> list[str]:
    """Return the files of `volume` in the DICOM database, or else those of its storage node, or an empty list."""
    database = getattr(slicer, "dicomDatabase", None)
    if database is not None and (uids := volume.GetAttribute("DICOM.instanceUIDs")):
        files = [database.fileForInstance(uid) for uid in uids.split()]
        return list(dict.fromkeys(files)) if all(files) else []
    storage = volume.GetStorageNode()
    if storage is None or storage.GetNumberOfFileNames() < 2:
        return []
    return [storage.GetFullNameFromNthFileName(index) for index in range(storage.GetNumberOfFileNames())]
