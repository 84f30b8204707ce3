"""Converts the scans and segments in the Slicer module's messages to the library's types."""

from dataclasses import replace

import numpy as np

from SynthRegLib import limits
from SynthRegLib.contours.propagate import propagate_segment
from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.formats.images import convert_single_slice_to_2d
from SynthRegLib.formats.planar_contours import create_segment_from_contours
from SynthRegLib.formats.scans import Scan, read_scan
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.worker import messages, protocol, roi_types


def decode_image(source: Volume | protocol.Transformed, fill: float | None = None) -> Volume:
    """Return `source` with its transform hardened. As in Slicer, `fill` defaults to the median of the corner voxels."""
    if isinstance(source, Volume):
        return source
    assert isinstance(source.item, Volume)
    limits.check_grid("An image under its transforms", source.grid)
    array = source.item.array
    fill = float(np.sort(array[np.ix_(*([0, -1],) * 3)], axis=None)[3]) if fill is None else fill
    hardened = resample_volume(source.item, source.grid, source.grid_to_item, fill)
    return hardened.with_array(np.rint(hardened.array).astype(array.dtype)) if array.dtype.kind in "iu" else hardened


def decode_scan(message: messages.ScanMessage) -> Scan:
    scan = read_scan(hardened := decode_image(message.volume), message.description)
    if scan.volume.grid.dimension == 2 and abs(hardened.grid.centre[2]) > 1e-3:
        raise InputError(
            f"{scan.label} is a single slice away from S = 0, at {hardened.grid.centre[2]:g} mm. "
            "Set its origin's S to 0 in the Volumes module."
        )
    return replace(scan, modality=message.modality, patient=message.patient)


def threshold_mask(volume: Volume) -> Volume:
    return volume.with_array(volume.array >= 0.5).crop_to_nonzero()


def decode_segment(message: protocol.SegmentMessage, scan_grid: Grid) -> Segment:
    label, shape = roi_types.get_typed_label(message), message.shape
    if isinstance(shape, protocol.Transformed):
        local_segment = decode_segment(replace(message, shape=shape.item), scan_grid)
        return propagate_segment(local_segment, shape.grid_to_item, shape.grid)
    if isinstance(shape, protocol.PlanarContours):
        rasterized = create_segment_from_contours(label.name, shape.outlines, scan_grid)
        return replace(label, mask=rasterized.mask, coverage=rasterized.coverage, notes=rasterized.notes)
    return replace(label, mask=convert_single_slice_to_2d(shape) if scan_grid.dimension == 2 else shape)
