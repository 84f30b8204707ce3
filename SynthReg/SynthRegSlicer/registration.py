"""Creates a result from nodes. A failed or cancelled registration leaves the scene unchanged."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from SynthRegLib.errors import InputError
from SynthRegLib.grid.warp import Warp
from SynthRegLib.progress import Progress, scale_progress
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer import ownership, request, result_sync
from SynthRegSlicer.client import Worker
from SynthRegSlicer.result import Result
from SynthRegSlicer.scene import nodes, transforms, volumes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import temporary_nodes


def register_nodes(
    worker: Worker,
    ct: Node,
    mr: Node,
    progress: Progress,
    on_rigid: Callable[[Node], None] | None,
    contours: Node | None = None,
    reference: Node | None = None,
    **keywords: object,
) -> protocol.Coroutine[Result]:
    created_nodes: list[Node] = []
    result = None

    def report_rigid_transform(warp: Warp) -> None:
        if on_rigid:
            protocol.run_to_completion(transforms.write_warp(node := temporary_nodes.add_transform(), warp))
            on_rigid(node)

    try:
        progress("Reading the scene", 0)
        scans = (yield from request.encode_scan(ct, "CT")), (yield from request.encode_scan(mr, "MR"))
        scans_digest = Result.compute_node_digest(ct, mr)
        contours = request.convert_to_segmentation(contours, "The contours", created_nodes)
        reference = request.convert_to_segmentation(reference, "The reference contours", created_nodes)
        ownership.check_ownership(ct, mr, contours, reference)
        register_request = messages.RegisterRequest(
            scans,
            contours=list((yield from request.encode_segments(contours)).values()),
            reference=list((yield from request.encode_segments(reference)).values()),
            keywords=(yield from _encode_keywords(ct, keywords)),
        )
        progress("Starting the worker", 0)
        state = yield from worker.send_request(
            register_request, scale_progress(progress, 0, 0.8), report_rigid_transform
        )
        result = Result.create(ct, mr)
        result.digests, result.mr_contours, result.reference = {"scans": scans_digest}, contours, reference
        result.settings, result.modalities, result.landmarks = state.settings, state.modalities, state.landmarks
        result.roles, result.pairs, result.constraints = state.roles, state.pairs, state.constraints
        yield from transforms.write_warp(result.rigid_transform, state.rigid)
        yield from result_sync.write_transform(result, state.warp)
        yield from result_sync.refresh_result(worker, result, scale_progress(progress, 0.5, 1), is_new=True)
    except BaseException:
        if result:
            result.remove()
        for node in created_nodes:
            nodes.remove_node(node)
        raise
    finally:
        if on_rigid:
            temporary_nodes.remove_all_nodes()
    for node in created_nodes:
        nodes.move_node_to_folder(node, nodes.get_parent_folder(result.transform))
    return result


def _encode_keywords(ct: Node, keywords: dict[str, Any]) -> protocol.Coroutine[dict[str, Any]]:
    """Return `keywords` with each node replaced by its data."""
    encoded: dict[str, Any] = keywords | {
        name: request.encode_point_pairs(keywords[name], name)
        for name in ("pins", "landmarks")
        if keywords.get(name) is not None
    }
    encoded["match_on"] = yield from request.encode_match_region(keywords.get("match_on"))
    if nodes.is_node_type(start := keywords.get("start"), "vtkMRMLNode"):
        nodes.check_node("start", start, nodes.TRANSFORM)
        grid = transforms.make_sampling_grid((yield from volumes.compute_world_grid(ct)))
        encoded["start"] = yield from transforms.sample_transform(transforms.get_transform_between(None, start), grid)
    for name, value in encoded.items():
        if nodes.is_node_type(value, "vtkMRMLNode"):
            raise InputError(
                f"{name} is the node '{value.GetName()}', and no such keyword takes a node. Check its name."
            )
    model = encoded.get("model")  # the worker's working directory can differ from Slicer's
    return encoded | {"model": Path(model).absolute() if isinstance(model, str | Path) else model}
