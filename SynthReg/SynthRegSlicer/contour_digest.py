"""Computes the digest of the CT contours that a sign-off covers."""

import hashlib
import json
from typing import Any

from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.worker.protocol import run_to_completion
from SynthRegSlicer.scene import segments, transforms
from SynthRegSlicer.scene.transforms import Node


def compute_digest(contours: Node | None) -> str:
    """Return a hash of the segments' names, shapes and position. Order and colour are excluded."""
    entries = []
    for segment_id in segments.list_segment_ids(contours):
        shape = run_to_completion(segments.read_local_shape(contours, segment_id))
        transform_digest = transforms.compute_transform_digest(
            transforms.get_world_to_local(contours), segments.TRANSFORM_PROBE_GRID
        )
        entries.append(
            (
                segments.read_segment_label(contours, segment_id).name,
                segments.compute_shape_digest(shape),
                transform_digest,
            )
        )
    return hashlib.sha256(json.dumps(sorted(entries)).encode()).hexdigest()


def matches_last_measurement(
    contours: Node | None, rows: list[dict[str, Any]], links: dict[str, Any], edited_names: list[str], ct_grid: Grid
) -> bool:
    """Return whether `contours` agree with a result's stored `rows`, `links` and `edited_names`.

    These arguments record every name, the shape digest of a propagated contour, and the volume of a contour that was
    painted on the CT.
    """
    contour_rows = [row for row in rows if row["kind"] == "contour" and row["stage"] == "after"]
    names = {
        segment_id: segments.read_segment_label(contours, segment_id).name
        for segment_id in segments.list_segment_ids(contours)
    }
    if sorted(names.values()) != sorted(row["structure"] for row in contour_rows):
        return False
    has_parent = contours is not None and contours.GetParentTransformNode() is not None
    propagated_digests = {link["id"]: link["made"] for link in links.values()}
    for segment_id, name in names.items():
        shape = run_to_completion(segments.read_local_shape(contours, segment_id))
        if segment_id in propagated_digests and name not in edited_names:
            if has_parent or segments.compute_shape_digest(shape) != propagated_digests[segment_id]:
                return False
        elif not has_parent and isinstance(shape, Volume) and shape.grid.shares_lattice(ct_grid):
            volumes_ml = [row["volume_ml"] for row in contour_rows if row["structure"] == name]
            voxel_counts = [round(1000 * value / ct_grid.voxel_mm3) for value in volumes_ml if value is not None]
            if voxel_counts and shape.array.sum() not in voxel_counts:
                return False
    return True
