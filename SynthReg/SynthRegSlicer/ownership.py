"""Rejects a segmentation whose recorded source series is incompatible with the scan that it is passed for."""

import slicer

from SynthRegLib.errors import InputError
from SynthRegSlicer import input_selection
from SynthRegSlicer.scene import dicom_source, nodes
from SynthRegSlicer.scene.transforms import Node

_MODALITY_TAG, _FRAME_OF_REFERENCE_TAG = "0008,0060", "0020,0052"


def check_ownership(ct: Node, mr: Node, contours: Node | None, reference: Node | None) -> None:
    """Raise `InputError` if `contours` do not belong to `mr`, or `reference` to `ct`."""
    if conflict := describe_ownership_conflict(ct, mr, contours, reference):
        raise InputError(conflict)


def describe_ownership_conflict(ct: Node, mr: Node, contours: Node | None, reference: Node | None) -> str:
    """Return the message of `check_ownership`, or an empty string if it raises no error."""
    for segmentation, scan, other_scan in ((contours, mr, ct), (reference, ct, mr)):
        if segmentation and (source := _describe_foreign_source(segmentation, scan, other_scan)):
            return (
                f"'{segmentation.GetName()}' was given for '{scan.GetName()}', but was drawn on {source}. "
                "Give each scan its own contours. If these are correct, copy the segments into a new "
                f"segmentation whose source volume is '{scan.GetName()}'."
            )
    return ""


def _describe_foreign_source(segmentation: Node, scan: Node, other_scan: Node) -> str:
    """Describe the source series of `segmentation`. Return "" if it is unknown or is compatible with `scan`.

    DICOM references take precedence over the geometry volume, which the Segment Editor can choose by default.
    """
    series_uid, instance_uids = dicom_source.get_referenced_uids(segmentation)
    referenced_volumes = (
        volume
        for volume in (scan, other_scan, *slicer.util.getNodesByClass(nodes.VOLUME))
        if (series_uid and series_uid == dicom_source.get_series_uid(volume))
        or not set(instance_uids).isdisjoint(dicom_source.get_instance_uids(volume))
    )
    source = next(referenced_volumes, None)
    path = "" if source else dicom_source.find_database_file(instance_uids, series_uid)
    if path:
        description = "a series that is not loaded"
        frame_uid = dicom_source.read_database_tag(path, _FRAME_OF_REFERENCE_TAG)
        modality = dicom_source.read_database_tag(path, _MODALITY_TAG).lower()
    elif (source := source or dicom_source.get_geometry_volume(segmentation)) and source is not scan:
        description, frame_uid, modality = (
            f"'{source.GetName()}'",
            dicom_source.read_frame_of_reference(source),
            dicom_source.read_modality(source),
        )
    else:
        return ""
    if source is other_scan:
        return description
    if len({frame_uid, dicom_source.read_frame_of_reference(scan)} - {""}) == 2:
        return f"{description}, in another DICOM frame of reference"
    if modality in ("ct", "mr") and input_selection.guess_node_modality(
        other_scan
    ) == modality != input_selection.guess_node_modality(scan):
        return f"{description}, whose modality is {modality.upper()}"
    return ""
