"""Updates a result's output nodes from its inputs in the scene, using the worker as a cache."""

import numpy as np

from SynthRegLib.grid.geometry import Grid, transform_points
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.progress import Progress, scale_progress
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer import contour_sync, ownership, request
from SynthRegSlicer.client import Worker
from SynthRegSlicer.result import IMAGE_TITLES, Result
from SynthRegSlicer.scene import nodes, tables, transforms, volumes


def write_transform(result: Result, warp: Warp) -> protocol.Coroutine[None]:
    yield from transforms.write_warp(result.transform, warp)
    result.transform.SetAndObserveTransformNodeID(None)  # `warp` already includes any parent transform
    result.field_grid = (
        (warp.linear.tolist(), [int(size) for size in warp.field.grid.shape], warp.field.grid.index_to_lps.tolist())
        if warp.field
        else None
    )


def refresh_result(
    worker: Worker, result: Result, progress: Progress, is_new: bool = False
) -> protocol.Coroutine[list[str]]:
    """Recompute the stale outputs, and return the updated contours' names. A later call completes a cancelled refresh.

    `is_new` means that `result` has just received the worker's latest registration or refinement.
    """
    result.validate()
    ownership.check_ownership(result.ct, result.mr, result.mr_contours, result.reference)
    result.update_sign_off()
    key, transform_digest = result.compute_cache_key(), result.compute_transform_digest()
    sources = yield from request.encode_segments(result.mr_contours, result.transform)
    if not (yield from worker.send_request(messages.LookupRequest(key, is_new))):
        yield from _resume_result(worker, result, key, list(sources.values()), scale_progress(progress, 0, 0.6))
    if result.digests.get("transform") not in (None, transform_digest):
        result.void_sign_off()
    progress("Propagating the contours", 0.6)
    updated_names = yield from contour_sync.propagate_changed_segments(worker, result, key, sources, transform_digest)
    result.update_sign_off()
    progress("Measuring", 0.7)
    contours = contour_sync.attach_sources(result, sources, (yield from request.encode_segments(result.contours)))
    result.edited = [contour.current.label.name for contour in contours if contour.is_edited and contour.source]
    reference = list((yield from request.encode_segments(result.reference)).values())
    reply = yield from worker.send_request(
        messages.MeasureRequest(key, contours, reference, result.roles, result.pairs)
    )
    result.metrics = result.metrics or result.add_node(nodes.TABLE, "Metrics")
    tables.write_rows(result.metrics, reply.rows)
    result.rows, result.trust, result.notes, result.unpaired = reply.rows, reply.trust, reply.notes, reply.unpaired
    if result.digests.get("transform") != transform_digest:
        progress("Creating the images", 0.85)
        for name, title in IMAGE_TITLES.items():
            if (image := (yield from worker.send_request(messages.ImageRequest(key, name)))) is not None:
                setattr(result, name, getattr(result, name) or result.add_node(nodes.VOLUME, title))
                yield from volumes.write_volume(getattr(result, name), image)
                getattr(result, name).CreateDefaultDisplayNodes()
        for source, warped in result.series:
            yield from volumes.write_volume(warped, (yield from warp_series(worker, result, key, source)))
        result.digests |= {"transform": transform_digest}
    return updated_names


def warp_series(worker: Worker, result: Result, key: str, series: transforms.Node) -> protocol.Coroutine[Volume]:
    scan = yield from request.encode_scan(series, "series", result.transform)
    return (yield from worker.send_request(messages.WarpSeriesRequest(key, scan)))


def _resume_result(
    worker: Worker, result: Result, key: str, contours: list[protocol.SegmentMessage], progress: Progress
) -> protocol.Coroutine[None]:
    """Rebuild `result` in the worker's cache under `key`, with the scene's current transform."""
    progress("Reading the transform", 0)
    transform, rigid = (
        transforms.get_transform_between(None, node) for node in (result.transform, result.rigid_transform)
    )
    if stored := result.field_grid:
        grid = Grid((stored[1][0], stored[1][1], stored[1][2]), np.array(stored[2]))
        # Outside its field the transform equals the stored linear part, unless the user has changed it.
        matrix, corners = np.array(stored[0]), grid.get_corner_points()
        errors_mm = (yield from transforms.apply_transform(transform, corners)) - transform_points(matrix, corners)
        linear = None if np.abs(errors_mm).max() > 0.01 else matrix
    else:
        linear, grid = None, transforms.make_sampling_grid((yield from volumes.compute_world_grid(result.ct)))
    scans = (
        (yield from request.encode_scan(result.ct, "CT", result.transform)),
        (yield from request.encode_scan(result.mr, "MR", result.transform)),
    )
    state = messages.ResultState(
        warp=(yield from transforms.sample_transform(transform, grid, linear)),
        rigid=(yield from transforms.sample_transform(rigid, grid)),
        settings=result.settings,
        modalities=result.modalities,
        roles=result.roles,
        pairs=result.pairs,
        landmarks=result.landmarks,
        constraints=result.constraints,
    )
    yield from worker.send_request(messages.ResumeRequest(key, scans, contours, state), progress)
