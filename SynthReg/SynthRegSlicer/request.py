"""Encodes the nodes among a call's arguments for the worker's requests."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import slicer

from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.grid.volume import Volume
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer.scene import dicom_source, markups, nodes, segments, transforms, volumes
from SynthRegSlicer.scene.transforms import Node


def encode_scan(
    node: Node, description: str, applied_transform: Node | None = None
) -> protocol.Coroutine[messages.ScanMessage]:
    """Return the volume `node` in world coordinates, ignoring the parent transform `applied_transform`."""
    return messages.ScanMessage(
        volume=(yield from volumes.read_volume(node, f"The {description}", applied_transform)),
        description=f"{description} '{node.GetName()}'",
        modality=dicom_source.read_modality(node),
        patient=dicom_source.read_patient_identity(node),
    )


def encode_segments(
    node: Node | None, applied_transform: Node | None = None
) -> protocol.Coroutine[dict[str, protocol.SegmentMessage]]:
    """Return the segments of `node` by ID, in world coordinates, ignoring the parent `applied_transform`."""
    encoded: dict[str, protocol.SegmentMessage] = {}
    if node is not None:
        world_to_local = transforms.get_world_to_local(node, applied_transform)
        transform_digest = transforms.compute_transform_digest(world_to_local, segments.TRANSFORM_PROBE_GRID)
        patient, rois = dicom_source.read_patient_identity(node), segments.find_roi_sources(node)
        for segment_id in segments.list_segment_ids(node):
            # The segment was deleted since the previous coroutine step.
            if node.GetSegmentation().GetSegment(segment_id) is None:
                continue
            label = replace(segments.read_segment_label(node, segment_id), patient=patient)
            local_shape = yield from segments.read_local_shape(node, segment_id)
            shape = yield from segments.transform_shape_to_world(local_shape, world_to_local)
            encoded[segment_id] = protocol.SegmentMessage(
                segments.compute_shape_digest(local_shape) + transform_digest, label, shape, rois.get(segment_id)
            )
            yield None
    return encoded


def encode_point_pairs(
    pair: object, description: str, applied_transform: Node | None = None
) -> tuple[np.ndarray | str, ...]:
    """Return the LPS points of a `pair` of point list nodes. An array or a path is returned unchanged."""
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise InputError(f"{description} must be two point lists: first the CT's, then the MR's.")
    for points in pair:
        if nodes.is_node_type(points, "vtkMRMLNode"):
            nodes.check_node(f"Each of the {description}", points, nodes.POINTS)
    return tuple(
        markups.read_points(item, applied_transform) if nodes.is_node_type(item, nodes.POINTS) else item
        for item in pair
    )


def encode_match_region(match_on: Node | str | None) -> protocol.Coroutine[str | Volume | protocol.Transformed | None]:
    """Return a segment's name unchanged, or the mask of a region node or a volume node on the CT."""
    if match_on is None or isinstance(match_on, str):
        return match_on
    if nodes.is_node_type(match_on, nodes.REGION):
        return markups.read_region(match_on)
    return (yield from volumes.read_volume(match_on, "match_on, where it is not a segment's name or a region,"))


def convert_to_segmentation(
    contours: Node | Mapping[str, Node] | None, description: str, created_nodes: list[Node]
) -> Node | None:
    """Return `contours` as a segmentation node.

    A label map, or a mapping from name to mask, is imported into a new node that is appended to `created_nodes`.
    """
    if contours is None:
        return None
    if not nodes.is_node_type(contours, "vtkMRMLLabelMapVolumeNode") and not isinstance(contours, Mapping):
        nodes.check_node(description, contours, nodes.SEGMENTATION)
        return contours
    node = nodes.add_node(nodes.SEGMENTATION, description.removeprefix("The ").capitalize())
    created_nodes.append(node)
    if not isinstance(contours, Mapping):
        node.SetAndObserveTransformNodeID(contours.GetTransformNodeID())
        slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(contours, node)
        return node
    masks = {name: volumes.get_local_volume(mask, f"The mask of '{name}'") for name, mask in contours.items()}
    parents = {mask.GetTransformNodeID() for mask in contours.values()}
    if len(parents) > 1:
        raise InputError(
            f"{description} are masks under different transforms. Harden them, or give them the same parent transform."
        )
    node.SetAndObserveTransformNodeID(next(iter(parents), None))
    for name, mask in masks.items():
        segment = Segment(name=name, mask=mask.with_array(mask.array > 0).crop_to_nonzero())
        segments.write_segment(node, segments.make_unique_id(node, name), segment, mask.grid)
    return node
