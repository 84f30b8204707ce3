"""Infers and validates the inputs of a registration from the scene."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import slicer

from SynthRegLib.contours.roles import assign_roles
from SynthRegLib.errors import InputError, check_choice
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.patient_identity import describe_patient_conflicts
from SynthRegLib.preprocessing.modality import detect_modality
from SynthRegLib.synthetic_label import SYNTHETIC_KEY
from SynthRegSlicer.result import IMAGE_TITLES, Result
from SynthRegSlicer.scene import dicom_source, nodes, segments, volumes
from SynthRegSlicer.scene.transforms import Node

_PLACEHOLDER_MASK = Volume(np.ones((1, 1, 1), bool), Grid((1, 1, 1), np.eye(4)))  # avoids reading the voxels


def guess_scans() -> tuple[Node | None, Node | None]:
    """Return the most recently loaded CT and MR, identified by DICOM modality or else by intensity."""
    output_nodes = {getattr(result, name) for result in Result.list_results() for name in IMAGE_TITLES}
    output_nodes |= {warped_series for result in Result.list_results() for _, warped_series in result.series}
    nodes_by_modality = {}
    for node in slicer.util.getNodesByClass(nodes.VOLUME):
        is_output = node in output_nodes or node.GetAttribute(SYNTHETIC_KEY)
        if node.GetClassName() == nodes.VOLUME and not node.GetHideFromEditors() and not is_output:
            nodes_by_modality[guess_node_modality(node)] = node
    return nodes_by_modality.get("ct"), nodes_by_modality.get("mr")


def guess_node_modality(node: Node) -> str:
    if (dicom_modality := dicom_source.read_modality(node)) != "auto":
        return dicom_modality
    try:
        sample, grid = volumes.sample_voxels(node), volumes.get_local_volume(node).grid
    except InputError:
        return "other"
    return detect_modality(Volume(sample, Grid(sample.shape, grid.index_to_lps)))


def find_patient_conflicts(*inputs: Node | None) -> list[str]:
    """Return one sentence for each pair of the volumes and segmentations in `inputs` with different patients."""
    return describe_patient_conflicts(
        (f"The input '{node.GetName()}'", dicom_source.read_patient_identity(node)) for node in inputs if node
    )


def list_segment_names(segmentation: Node | None) -> list[str]:
    return [
        segments.read_segment_label(segmentation, segment_id).name
        for segment_id in segments.list_segment_ids(segmentation)
    ]


def get_segment_roles(contours: Node | None, role_overrides: Mapping[str, str | None] | None = None) -> dict[str, str]:
    """Return the role of each segment that constrains a registration, by segment name."""
    labels = [
        replace(segments.read_segment_label(contours, segment_id), mask=_PLACEHOLDER_MASK)
        for segment_id in segments.list_segment_ids(contours)
    ]
    return {segment.name: segment.role for segment in assign_roles(labels, role_overrides) if segment.role}


def check_pairs(result: Result, pairs: Mapping[str, str | None]) -> None:
    """Raise `InputError` if `pairs` names a contour or a reference contour that `result` does not have."""
    for name, reference_name in pairs.items():
        check_choice("contour", name, list_segment_names(result.contours))
        if reference_name is not None:
            check_choice("reference contour", reference_name, list_segment_names(result.reference))
