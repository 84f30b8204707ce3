"""Propagates contours and warps additional series with an existing transform."""

from SynthRegLib.errors import InputError
from SynthRegLib.progress import Progress
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer import input_selection, result_sync
from SynthRegSlicer.client import Worker
from SynthRegSlicer.result import Result
from SynthRegSlicer.scene import dicom_source, nodes, segments, transforms, volumes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import display


def propagate_contours(worker: Worker, contours: Node, transform: Node, ct: Node) -> protocol.Coroutine[Node]:
    nodes.check_node("The contours", contours, nodes.SEGMENTATION)
    nodes.check_node("The transform", transform, nodes.TRANSFORM)
    ct_grid = yield from volumes.compute_world_grid(ct, "The CT")
    ct_to_local = transforms.concatenate_transforms(
        transforms.get_transform_between(None, transform), transforms.get_world_to_local(contours, transform)
    )
    encoded, rois = {}, segments.find_roi_sources(contours)
    for segment_id in segments.list_segment_ids(contours):
        shape = yield from segments.read_local_shape(contours, segment_id)
        label = segments.read_segment_label(contours, segment_id)
        transformed = yield from segments.make_transformed_shape(shape, ct_to_local, ct_grid)
        encoded[segment_id] = protocol.SegmentMessage("", label, transformed, rois.get(segment_id))
    propagated = yield from worker.send_request(messages.PropagateRequest(list(encoded.values()), ct_grid))
    node = nodes.add_node(
        nodes.SEGMENTATION, f"{contours.GetName()} on {ct.GetName()}", nodes.get_parent_folder(transform)
    )
    try:
        segments.set_reference_geometry(node.GetSegmentation(), ct_grid)
        display.set_contour_style(node)
        for segment_id, segment in zip(encoded, propagated, strict=True):
            segments.write_segment(node, segment_id, segment, ct_grid)
            yield None
    except BaseException:
        nodes.remove_node(node)
        raise
    return node


def add_series(worker: Worker, result: Result, series: Node, progress: Progress) -> protocol.Coroutine[Node]:
    nodes.check_node("The series", series, nodes.VOLUME)
    if conflicts := input_selection.find_patient_conflicts(series, result.mr):
        raise InputError(f"{conflicts[0]} Choose a series of the MR's patient.")
    if len({dicom_source.read_frame_of_reference(series), dicom_source.read_frame_of_reference(result.mr)} - {""}) == 2:
        raise InputError(
            f"'{series.GetName()}' has another DICOM frame of reference than '{result.mr.GetName()}', so the MR's "
            "transform does not apply to it. Register it separately."
        )
    if _get_user_transform(series, result) is not _get_user_transform(result.mr, result):
        raise InputError(
            f"'{series.GetName()}' and '{result.mr.GetName()}' have different transforms as parents, so they no longer "
            "share a frame. Apply the MR's transform to the series."
        )
    yield from result_sync.refresh_result(worker, result, progress)
    image = yield from result_sync.warp_series(worker, result, result.compute_cache_key(), series)
    node = dict(result.series).get(series) or result.add_series(series)
    yield from volumes.write_volume(node, image)
    node.CreateDefaultDisplayNodes()
    return node


def _get_user_transform(volume: Node, result: Result) -> Node | None:
    """Return the parent transform of `volume`, ignoring an acquisition transform and the result's transform."""
    parent = volume.GetParentTransformNode()
    if parent and transforms.is_acquisition_transform(parent):
        parent = parent.GetParentTransformNode()
    return None if parent is result.transform else parent
