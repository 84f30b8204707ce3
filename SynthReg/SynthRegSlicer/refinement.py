"""Refines a result with pins and guiding contours, and undoes refinements. The scene stores the undo stack."""

from collections.abc import Iterable

import slicer

from SynthRegLib.errors import InputError
from SynthRegLib.progress import Progress, scale_progress
from SynthRegLib.worker import messages, protocol
from SynthRegSlicer import request, result_sync
from SynthRegSlicer.client import Worker
from SynthRegSlicer.result import Result, UndoEntry
from SynthRegSlicer.scene import markups, nodes, transforms
from SynthRegSlicer.views import display


def get_or_create_pin_lists(result: Result) -> tuple[transforms.Node, transforms.Node]:
    """Return the point lists of `result` for pins on the CT and on the MR, which are created on first use.

    The MR's list is a child of the transform, so its points are placed on the warped MR and move with it.
    """
    for role, scan, color in (("ct_pins", "CT", (1.0, 0.4, 1.0)), ("mr_pins", "MR", (0.3, 1.0, 0.4))):
        if getattr(result, role) is None:
            node = result.add_node(nodes.POINTS, f"Pins on {scan}")
            node.SetControlPointLabelFormat(f"{scan} %d")
            display.get_or_create_display_node(node).SetSelectedColor(color)
            node.SetAndObserveTransformNodeID(result.transform.GetID() if scan == "MR" else None)
            setattr(result, role, node)
    return result.ct_pins, result.mr_pins


def refine_result(
    worker: Worker, result: Result, pins: object, guides: Iterable[str], progress: Progress
) -> protocol.Coroutine[None]:
    points = request.encode_point_pairs(
        get_or_create_pin_lists(result) if pins is None else pins, "pins", result.transform
    )
    yield from result_sync.refresh_result(worker, result, scale_progress(progress, 0, 0.2))
    names = [guides] if isinstance(guides, str) else list(guides)
    warp, constraints = yield from worker.send_request(
        messages.RefineRequest(result.compute_cache_key(), points, names, result.constraints["guides"]),
        scale_progress(progress, 0.2, 0.5),
    )
    _copy_transform(result.transform, backup := slicer.vtkMRMLTransformNode())
    entry = UndoEntry(steering=result.constraints, lattice=result.field_grid, digest=result.compute_transform_digest())
    yield from result_sync.write_transform(result, warp)
    backup.SetName(slicer.mrmlScene.GenerateUniqueName(f"Before refinement ({result.name})"))
    backup.SetHideFromEditors(True)
    nodes.move_node_to_folder(slicer.mrmlScene.AddNode(backup), nodes.get_parent_folder(result.transform))
    result.node.SetNodeReferenceID(f"earlier{len(result.undo_stack)}", backup.GetID())
    result.undo_stack += [entry]
    _set_constraints(result, constraints)
    yield from result_sync.refresh_result(worker, result, scale_progress(progress, 0.2, 1), is_new=True)


def undo_refinement(worker: Worker, result: Result, progress: Progress) -> protocol.Coroutine[list[str]]:
    if (backup := result.node.GetNodeReference(f"earlier{len(result.undo_stack) - 1}")) is None:
        raise InputError(f"'{result.name}' has no refinement to undo.")
    *result.undo_stack, entry = result.undo_stack
    _copy_transform(backup, result.transform)
    transforms.set_linear_interpolation(result.transform)
    nodes.remove_node(backup)
    result.field_grid = entry["lattice"]
    _set_constraints(result, entry["steering"])
    return (yield from result_sync.refresh_result(worker, result, progress))


def _copy_transform(source: transforms.Node, target: transforms.Node) -> None:
    target.SetAndObserveTransformFromParent(source.GetTransformFromParent())
    target.SetAndObserveTransformNodeID(source.GetTransformNodeID())


def _set_constraints(result: Result, constraints: messages.StoredConstraints) -> None:
    """Store `constraints`, void the sign-off, and lock the pins that were applied."""
    result.constraints = constraints
    result.void_sign_off()
    for node, applied_points in zip((result.ct_pins, result.mr_pins), constraints["pins"], strict=True):
        if node:
            markups.lock_points(node, applied_points, result.transform)
