"""Prepares segmentations for editing. Slicer's Paint effect ignores a non-linear parent transform chain."""

import numpy as np

from SynthRegLib.errors import InputError
from SynthRegLib.worker.protocol import run_to_completion
from SynthRegSlicer.result import Result
from SynthRegSlicer.scene import nodes, segments, transforms, volumes
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.views import display

_MAX_BRUSH_OFFSET_MM = 0.1


def get_or_create_mr_contours(result: Result) -> Node:
    """Return the MR segmentation that is propagated to the CT, creating an empty one if `result` has none."""
    if result.mr_contours is None:
        parent = result.mr.GetParentTransformNode()
        while parent and not parent.IsTransformToWorldLinear():
            if parent is result.transform:
                raise _create_transformed_mr_error(result)
            parent = parent.GetParentTransformNode()
        node = result.add_node(nodes.SEGMENTATION, "Contours on MR")
        node.SetAndObserveTransformNodeID(parent.GetID() if parent else None)
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), result.mr.GetID())
        segments.set_reference_geometry(
            node.GetSegmentation(), run_to_completion(volumes.compute_world_grid(result.mr, applied_transform=parent))
        )
        display.set_contour_style(node)
        result.mr_contours, result.segment_links = node, {}
    return result.mr_contours


def check_segmentation_paintable(result: Result, segmentation: Node, volume: Node) -> None:
    """Raise `InputError` if a stroke on the displayed `volume` would be offset from the brush in `segmentation`."""
    if (
        volume is result.mr
        and len({transforms.has_parent_transform(node, result.transform) for node in (volume, segmentation)}) == 2
    ):
        raise _create_transformed_mr_error(result)
    world_to_local = transforms.get_world_to_local(segmentation)
    if transforms.get_linear_matrix(world_to_local) is None:
        grid = run_to_completion(volumes.compute_world_grid(volume))
        probe_points = grid.make_subgrid(
            0, (grid.shape[0], 5, 5), (1, *(np.array(grid.shape[1:]) - 1) / 4)
        ).get_voxel_centres()
        offset_mm = np.linalg.norm(
            run_to_completion(transforms.apply_transform(world_to_local, probe_points)) - probe_points, axis=-1
        ).max()
        if offset_mm > _MAX_BRUSH_OFFSET_MM:
            remedy = "Remove it from" if transforms.has_parent_transform(segmentation, result.transform) else "Harden"
            raise InputError(
                f"'{segmentation.GetName()}' is under a non-linear transform, which Slicer's Paint effect ignores: "
                f"strokes would be offset by up to {offset_mm:.1f} mm from the brush. {remedy} that transform first."
            )


def _create_transformed_mr_error(result: Result) -> InputError:
    return InputError(
        f"'{result.mr.GetName()}' or its segmentation is under '{result.transform.GetName()}', so strokes would be "
        "offset from the MR as scanned. Remove both from that transform in the Data module first."
    )
