"""The view modes of a result. They change the display of nodes, and never their data."""

from typing import Any

import numpy as np
import slicer

from SynthRegLib.errors import InputError, check_choice
from SynthRegLib.worker.protocol import run_to_completion
from SynthRegSlicer import input_selection
from SynthRegSlicer.result import Result
from SynthRegSlicer.scene import nodes, segments, transforms, volumes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import display, slices, temporary_nodes
from SynthRegSlicer.views.slices import Pane

# Maps each view name to (button label, legend).
VIEWS = {
    "side_by_side": ("Side by side", "Left: the CT. Right: the warped MR. The two views are linked."),
    "blend": ("Blend", "The warped MR, half transparent over the CT."),
    "checkerboard": ("Checkerboard", "Tiles of CT and of warped MR. Edges should be continuous across tiles."),
    "green_magenta": ("Green / magenta", "The CT is magenta and the warped MR green. Look for doubled edges."),
    "flicker": ("Flicker", "The CT and the warped MR alternate. No edge should move."),
    "rigid": ("Rigid / deformed", "Left: the MR after the rigid stage alone. Right: the final result."),
    "synthesis": (
        "Synthetic",
        "Top: the CT, and the synthetic CT from the MR. Bottom: the warped MR, and the synthetic MR from the CT.",
    ),
    "grid": ("Grid", "The displacement after the rigid stage. Green is 0 mm, yellow 5 mm, red 10 mm or more."),
    "jacobian": (
        "Jacobian",
        "Local volume ratio. Red was larger on the MR (1.5 times or more), blue smaller, white the same.",
    ),
    "disagreement": (
        "Disagreement",
        "The distance between the CT and MR pathways' results: transparent below 1 mm, yellow at 3, red from 5.",
    ),
    "original": ("MR as scanned", "Left: the CT. Right: the MR as it was scanned. Edits propagate to the CT."),
}
_REQUIRED_IMAGES = {"synthesis": "synthetic_ct", "disagreement": "disagreement", "jacobian": "jacobian"}
_FIELD_OF_VIEW_MM = 220


def explain_unavailable_view(result: Result, view: str) -> str:
    """Return the reason why `view` is unavailable for `result`, or an empty string."""
    if not (result.ct and result.mr and result.warped and result.transform and result.rigid_transform):
        return "A scan, image or transform of this result has been deleted."
    if view in _REQUIRED_IMAGES and getattr(result, _REQUIRED_IMAGES[view]) is None:
        return f"This result has no {_REQUIRED_IMAGES[view]} image. A registration without synthesis produces none."
    return ""


def show_view(result: Result, view: str = "side_by_side") -> None:
    """Display `result` in the slice views, keeping the current position if it is inside the warped MR.

    Parameters
    ----------
    result : Result
        The registration to display.
    view : str
        A key of `VIEWS`.

    Raises
    ------
    InputError
        If `view` is unknown, or needs a node that `result` does not have.
    """
    check_choice("view", view, VIEWS)
    if reason := explain_unavailable_view(result, view):
        raise InputError(reason)
    red_view = slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceNode")
    composite_node = slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceCompositeNode")
    keep_position = red_view and composite_node and composite_node.GetAttribute("SynthReg.Shows") == result.ct.GetID()
    keep_position = keep_position and volumes.get_local_volume(result.warped).grid.contains(
        slices.get_view_centre(red_view)
    )
    centre, width_mm = (
        (slices.get_view_centre(red_view), red_view.GetFieldOfView()[0])
        if keep_position
        else (_find_default_centre(result), _FIELD_OF_VIEW_MM)
    )
    temporary_nodes.remove_all_nodes()
    panes = _create_panes(result, view)
    views = _show_panes(panes, result.ct, centre, width_mm)
    if view == "original":
        views[1].RotateToVolumePlane(result.mr)  # painting on an oblique slice leaves stripes
        slices.centre_view(views[1], _map_point_to_mr(result, centre))


def show_scans(ct: Node, mr: Node, ct_contours: Node | None = None, mr_contours: Node | None = None) -> None:
    """Display `ct` and `mr` side by side, unregistered."""
    temporary_nodes.remove_all_nodes()
    panes = [Pane(ct, overlays=(ct_contours,), is_linked=False), Pane(mr, overlays=(mr_contours,), is_linked=False)]
    for pane, view in zip(panes, _show_panes(panes), strict=True):
        display.set_window(
            pane.background, display.get_window(pane.background, input_selection.guess_node_modality(pane.background))
        )
        slices.centre_view(
            view, run_to_completion(volumes.compute_world_grid(pane.background)).centre, 1.5 * _FIELD_OF_VIEW_MM
        )


def show_series(result: Result, warped_series: Node) -> None:
    """Display the side-by-side view, with `warped_series` instead of the warped MR."""
    show_view(result, "side_by_side")
    slicer.mrmlScene.GetSingletonNode("Yellow", "vtkMRMLSliceCompositeNode").SetBackgroundVolumeID(
        warped_series.GetID()
    )


def show_rigid_stage(ct: Node, mr: Node, rigid: Node) -> None:
    """Display `mr` under the transform node `rigid`, as a preview while the later stages run."""
    display.set_window(ct, display.get_window(ct, input_selection.guess_node_modality(ct)))
    rigid_mr = _add_rigid_preview(mr, rigid, None, display.get_window(mr, input_selection.guess_node_modality(mr)))
    centre = run_to_completion(
        transforms.apply_transform(
            transforms.get_transform_between(rigid, None), run_to_completion(volumes.compute_world_grid(mr)).centre
        )
    )
    _show_panes([Pane(ct), Pane(rigid_mr)], None, centre, _FIELD_OF_VIEW_MM)


def jump_to_structure(result: Result, structure: str) -> np.ndarray:
    """Centre the slice views on the worst point of a structure.

    Parameters
    ----------
    result : Result
        The registration whose metrics are used.
    structure : str
        A structure name in `result.rows`.

    Returns
    -------
    numpy.ndarray
        The point, in RAS.

    Raises
    ------
    InputError
        If `structure` is unknown or has no worst point.
    """
    check_choice("structure", structure, dict.fromkeys(row["structure"] for row in result.rows))
    return jump_to_row(result, next(row for row in reversed(result.rows) if row["structure"] == structure))


def jump_to_row(result: Result, row: dict[str, Any]) -> np.ndarray:
    """Centre the slice views on the worst point of the metrics `row`, and return it in RAS.

    That is the point furthest from the reference contour or, without one, the worst point by the QA criteria.
    """
    point = row["worst_point"]
    if point is None and row["segment"] is not None:
        point = result.trust["structures"][row["segment"]]["worst_point"]
    if point is None:
        raise InputError(f"'{row['structure']}' has no worst point. {row['note'] or ''}".strip())
    for name in slices.get_view_names(4):
        if view := slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode"):
            composite_node = slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceCompositeNode")
            shows_mr = result.mr and composite_node and composite_node.GetBackgroundVolumeID() == result.mr.GetID()
            slices.centre_view(view, _map_point_to_mr(result, np.array(point)) if shows_mr else np.array(point))
    return transforms.convert_ras_lps(point)


def _create_panes(result: Result, view: str) -> list[Pane]:
    ct, warped = result.ct, result.warped
    ct_window, mr_window = map(display.get_window, (ct, result.mr), result.modalities)
    ct_contrast, mr_contrast = (result.synthetic_ct, result.synthetic_mr)[
        :: -1 if result.modalities == ["mr", "ct"] else 1
    ]
    for volume, window in ((ct, ct_window), (ct_contrast, ct_window), (warped, mr_window), (mr_contrast, mr_window)):
        if volume:
            display.set_window(volume, window)
    if result.reference:
        display.set_contour_style(result.reference, as_reference=True)
    contour_overlays = (result.contours, result.reference)
    match view:
        case "side_by_side":
            return [
                Pane(ct, overlays=(*contour_overlays, result.ct_pins)),
                Pane(warped, overlays=(*contour_overlays, result.mr_pins)),
            ]
        case "original":
            display.set_window(result.mr, mr_window)
            return [
                Pane(ct, overlays=contour_overlays, is_linked=False),
                Pane(result.mr, overlays=(result.mr_contours,), is_linked=False),
            ]
        case "synthesis":
            return [
                Pane(volume or ct, overlays=(result.contours,)) for volume in (ct, ct_contrast, warped, mr_contrast)
            ]
        case "rigid":
            rigid_mr = _add_rigid_preview(result.mr, result.rigid_transform, result.transform, mr_window)
            contours = result.mr_contours and temporary_nodes.add_segmentation_copy(
                result.mr_contours,
                _add_composed_transform(result.rigid_transform, result.mr_contours, result.transform),
            )
            return [Pane(rigid_mr, overlays=(contours, result.reference)), Pane(warped, overlays=contour_overlays)]
        case "checkerboard":
            pane = Pane(ct, temporary_nodes.add_checkerboard(warped, mr_window), 1.0, overlays=(result.contours,))
        case "green_magenta":
            magenta, green = (
                temporary_nodes.add_volume_alias(ct, ct.GetName(), ct.GetParentTransformNode()),
                temporary_nodes.add_volume_alias(warped, "MR", None),
            )
            display.set_window(magenta, ct_window, "vtkMRMLColorTableNodeMagenta")
            display.set_window(green, mr_window, "vtkMRMLColorTableNodeGreen")
            pane = Pane(magenta, green, 1.0, is_additive=True)
        case "grid":
            pane = Pane(
                ct, overlays=(temporary_nodes.add_deformation_grid(result.transform, result.rigid_transform, warped),)
            )
        case "jacobian" | "disagreement":
            display.apply_color_map(getattr(result, view), view)
            pane = Pane(ct, getattr(result, view), 0.6, overlays=(result.contours,))
        case _:
            pane = Pane(ct, warped, 1.0 if view == "flicker" else 0.5, overlays=contour_overlays)
    return [pane] * 3


def _show_panes(
    panes: list[Pane], ct: Node = None, centre: np.ndarray | None = None, width_mm: float = 0
) -> list[Node]:
    """Apply `panes`, and hide the contours and pins of other scans and results, which would be misaligned."""
    views = slices.apply_layout(panes)
    slicer.mrmlScene.GetSingletonNode("Red", "vtkMRMLSliceCompositeNode").SetAttribute(
        "SynthReg.Shows", ct and ct.GetID()
    )
    overlay_nodes = {node for pane in panes for node in pane.overlays} | set(
        slicer.util.getNodesByClass(nodes.SEGMENTATION)
    )
    overlay_nodes |= {node for result in Result.list_results() for node in (result.ct_pins, result.mr_pins)}
    for node in overlay_nodes - {None}:
        visible_views = [view for view, pane in zip(views, panes, strict=True) if node in pane.overlays]
        display.restrict_display_to_views(node, visible_views, views)
    display.update_legends()
    if centre is not None:
        for view in views:
            slices.centre_view(view, centre, width_mm)
    return views


def _add_rigid_preview(mr: Node, rigid: Node, applied_transform: Node | None, window: tuple[float, float]) -> Node:
    rigid_mr = temporary_nodes.add_volume_alias(
        mr, f"{mr.GetName()}, rigid stage", _add_composed_transform(rigid, mr, applied_transform)
    )
    display.set_window(rigid_mr, window)
    return rigid_mr


def _add_composed_transform(transform: Node, node: Node, applied_transform: Node | None) -> Node:
    """Add a temporary transform that applies the parent transforms of `node`, and then `transform`."""
    return temporary_nodes.add_transform(
        transforms.concatenate_transforms(
            transforms.get_transform_between(None, transform), transforms.get_world_to_local(node, applied_transform)
        )
    )


def _map_point_to_mr(result: Result, point: np.ndarray) -> np.ndarray:
    if transforms.has_parent_transform(result.mr, result.transform):
        return point
    return run_to_completion(
        transforms.apply_transform(transforms.get_transform_between(None, result.transform), point)
    )


def _find_default_centre(result: Result) -> np.ndarray:
    """Return the LPS centre of the prostate, or else of the first non-empty contour, or else of the warped MR."""
    roles = input_selection.get_segment_roles(result.contours)
    ids_and_names = zip(
        segments.list_segment_ids(result.contours), input_selection.list_segment_names(result.contours), strict=True
    )
    for segment_id, _ in sorted(ids_and_names, key=lambda pair: roles.get(pair[1]) != "prostate"):
        shape = run_to_completion(segments.read_local_shape(result.contours, segment_id))
        if not segments.is_empty(shape):
            return segments.get_bounding_grid(shape).centre
    return volumes.get_local_volume(result.warped).grid.centre
