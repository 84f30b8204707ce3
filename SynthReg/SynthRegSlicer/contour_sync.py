"""Synchronizes a result's contours on the CT with those on the MR. It never overwrites a user-edited contour."""

from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer.client import Worker
from SynthRegSlicer.result import Result, SegmentLabel, SegmentLink
from SynthRegSlicer.scene import nodes, segments, transforms, volumes
from SynthRegSlicer.views import display

type SegmentsById = dict[str, protocol.SegmentMessage]


def propagate_changed_segments(
    worker: Worker, result: Result, cache_key: str, sources: SegmentsById, transform_digest: str
) -> protocol.Coroutine[list[str]]:
    """Propagate the changed `sources`, or all `sources` if `transform_digest` has changed. Return their names."""
    links, updated_names = result.segment_links, []
    stale = {
        source_id: source
        for source_id, source in sources.items()
        if links.get(source_id, {}).get("from") != [source.digest, transform_digest]
    }
    _check_transform_not_hardened(result, bool(stale))
    stale = {
        key: source
        for key, source in stale.items()
        if key not in links or _can_update_segment(result, links[key], source)
    }
    propagated = (
        (yield from worker.send_request(messages.WarpSegmentsRequest(cache_key, list(stale.values())))) if stale else []
    )
    ct_grid = yield from volumes.compute_world_grid(result.ct, applied_transform=result.transform)
    if stale and result.contours is None:
        result.contours = result.add_node(nodes.SEGMENTATION, "Contours on CT")
        segments.set_reference_geometry(result.contours.GetSegmentation(), ct_grid)
        result.contours.SetNodeReferenceID(result.contours.GetReferenceImageGeometryReferenceRole(), result.ct.GetID())
        display.set_contour_style(result.contours)
    for (source_id, source), segment in zip(stale.items(), propagated, strict=True):
        # The user edited the segment while the worker was running.
        if (link := links.get(source_id)) and _is_edited(result, link):
            continue
        if link is None or not _has_segment(result, link):
            link = {"id": segments.make_unique_id(result.contours, source_id), "label": _encode_label(segment)}
        segments.write_segment(result.contours, link["id"], segment, ct_grid)
        links[source_id] = link | {
            "from": [source.digest, transform_digest],
            "made": _compute_shape_digest(result, link),
        }
        result.segment_links = links
        updated_names.append(segment.name)
        yield None
    _sync_labels_and_deletions(result, sources)
    return updated_names


def attach_sources(result: Result, sources: SegmentsById, ct_segments: SegmentsById) -> list[messages.ContourMessage]:
    """Return each of `ct_segments` with its source on the MR, and whether the user has edited its shape."""
    linked = {
        link["id"]: (sources[source_id], _is_edited(result, link))
        for source_id, link in result.segment_links.items()
        if source_id in sources
    }
    return [messages.ContourMessage(segment, *linked.get(key, (None, True))) for key, segment in ct_segments.items()]


def _can_update_segment(result: Result, link: SegmentLink, source: protocol.SegmentMessage) -> bool:
    """Return whether the segment of `link` may be updated.

    A segment that the user deleted on the CT is recreated only if its `source` on the MR has changed.
    """
    return not _is_edited(result, link) if _has_segment(result, link) else link["from"][0] != source.digest


def _sync_labels_and_deletions(result: Result, sources: SegmentsById) -> None:
    links = result.segment_links
    for source_id, link in list(links.items()):
        if source_id in sources:
            label = _encode_label(sources[source_id].label)
            if _has_segment(result, link) and label != link["label"] == _encode_label(
                segments.read_segment_label(result.contours, link["id"])
            ):
                segments.write_segment_label(result.contours, link["id"], sources[source_id].label)
            link["label"] = label
        elif result.mr_contours is not None:
            if _has_segment(result, link) and not _is_edited(result, link):
                result.contours.RemoveSegment(link["id"])
            del links[source_id]
    result.segment_links = links


def _check_transform_not_hardened(result: Result, has_stale_segments: bool) -> None:
    """Raise `InputError` if the result's transform was hardened on the MR's contours, which would apply it twice."""
    has_parent = result.mr_contours is not None and transforms.has_parent_transform(
        result.mr_contours, result.transform
    )
    if has_stale_segments and result.digests.get("contours_under") and not has_parent:
        raise InputError(
            f"'{result.mr_contours.GetName()}' is no longer aligned with the MR: the result's transform was hardened "
            "on it. The contours on the CT are unchanged. Load the MR's contours again, and register again."
        )
    result.digests |= {"contours_under": has_parent}


def _has_segment(result: Result, link: SegmentLink) -> bool:
    return link["id"] in segments.list_segment_ids(result.contours)


def _is_edited(result: Result, link: SegmentLink) -> bool:
    return _has_segment(result, link) and (
        result.contours.GetParentTransformNode() is not None or _compute_shape_digest(result, link) != link["made"]
    )


def _compute_shape_digest(result: Result, link: SegmentLink) -> str:
    return segments.compute_shape_digest(
        protocol.run_to_completion(segments.read_local_shape(result.contours, link["id"]))
    )


def _encode_label(segment: Segment) -> SegmentLabel:
    return [segment.name, [round(channel, 3) for channel in segment.color or ()], segment.terminology]
