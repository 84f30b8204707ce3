"""Reads and writes Slicer's .seg.nrrd: label map layers, with the segments' names and colours in the header."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from SynthRegLib import limits
from SynthRegLib.contours.segment import RT_TYPE_TAG, TERMINOLOGY_TAG, Segment
from SynthRegLib.formats.labels import binarize_mask, split_label_map
from SynthRegLib.formats.nrrd import write_nrrd
from SynthRegLib.formats.palette import get_segment_color
from SynthRegLib.formats.read_errors import make_truncation_error
from SynthRegLib.grid.geometry import RAS_TO_LPS, Box, Grid, find_bounding_box
from SynthRegLib.grid.masks import resample_mask
from SynthRegLib.grid.volume import Volume

_MAX_UNCROPPED_VOXELS = 500_000_000


def is_seg_nrrd(fields: Mapping[str, str]) -> bool:
    return "Segment0_ID" in fields or "Segment0_Name" in fields


def parse_segments(layers: Volume, fields: Mapping[str, str], label: str) -> list[Segment]:
    """Return the segments that the header `fields` describe, in header order."""
    segment_indices = list(takewhile(lambda i: f"Segment{i}_ID" in fields or f"Segment{i}_Name" in fields, count()))
    limits.check_count(label, len(segment_indices), "segments", limits.MAX_SEGMENTS)
    array, grid = layers.array.reshape(*layers.grid.shape, -1), layers.grid
    if extent := fields.get("Segmentation_Extent"):  # the legacy format is in RAS, with the uncropped image's origin
        grid = grid.make_subgrid([int(index) for index in extent.split()[4::-2]], grid.shape).apply_affine(RAS_TO_LPS)
        limits.check_grid(label, grid)
    limits.check_count(label, array.shape[3], "layers", limits.MAX_SEGMENTS)
    # Slicer stores a single zero voxel when all segments are empty.
    is_all_empty = array.shape[:3] == (1, 1, 1) and not array.any()
    layer_volumes = _split_layers(array, grid)
    masks_by_layer: dict[int, dict[int, Volume]] = {}
    segments = []
    for segment_index in segment_indices:
        segment_fields = {
            key: fields.get(f"Segment{segment_index}_{key}", "")
            for key in ("Name", "ID", "Layer", "LabelValue", "Tags")
        }
        layer = int(segment_fields["Layer"] or (segment_index if array.shape[3] > 1 else 0))
        if is_all_empty:
            mask = Volume.create_empty_mask(grid)
        elif not 0 <= layer < array.shape[3]:
            raise make_truncation_error(
                label, f"segment {segment_index} is in layer {layer}, but the layer count is {array.shape[3]}"
            )
        elif segment_fields["LabelValue"]:
            if layer not in masks_by_layer:
                masks_by_layer[layer] = split_label_map(layer_volumes[layer], label)
            mask = masks_by_layer[layer].get(int(segment_fields["LabelValue"])) or Volume.create_empty_mask(grid)
        elif layer != segment_index and not segment_fields["Layer"]:
            raise make_truncation_error(label, f"segment {segment_index} has neither a layer nor a label value")
        else:
            mask = binarize_mask(layer_volumes[layer], label)
        tags = dict(tag.partition(":")[::2] for tag in segment_fields["Tags"].split("|"))
        segments.append(
            Segment(
                name=segment_fields["Name"] or segment_fields["ID"],
                mask=mask,
                color=_parse_color(
                    fields.get(f"Segment{segment_index}_Color")
                    or fields.get(f"Segment{segment_index}_DefaultColor", "")
                ),
                terminology=tags.get(TERMINOLOGY_TAG, ""),
                rt_type=tags.get(RT_TYPE_TAG, ""),
            )
        )
    return segments


def _split_layers(array: np.ndarray, grid: Grid) -> list[Volume]:
    """Return each layer, cropped to the bounding box of all layers. Layers are interleaved, so one pass splits them."""
    layer_count = array.shape[3]
    z, y, row = find_bounding_box(array.reshape(*grid.shape[:2], -1)) or (slice(0, 1),) * 3
    box = z, y, slice(row.start // layer_count, -(-row.stop // layer_count))
    cropped_grid = grid.crop(box)
    layers = np.empty((layer_count, *cropped_grid.shape), array.dtype)
    for z_index, plane in enumerate(array[box]):
        layers[:, z_index] = np.moveaxis(plane, 2, 0)
    return [Volume(layer, cropped_grid) for layer in layers]


def write_seg_nrrd(segments: Sequence[Segment], grid: Grid, path: Path, extra_fields: Mapping[str, str]) -> None:
    """Write `segments` on `grid`. Segments share a layer unless they overlap.

    If the layers would exceed `_MAX_UNCROPPED_VOXELS` in total, `grid` is cropped to limit a reader's memory use.
    """
    layers: list[_Layer] = [_Layer()]
    layer_labels = []
    for segment in segments:
        mask = resample_mask(segment.mask, grid)
        box = grid.get_bounding_box(mask.grid.get_corner_points())
        assert box is not None
        if all(layer.has_overlap(mask.array, box) for layer in layers):
            layers.append(_Layer())
        layer_index = next(
            layer_index for layer_index, layer in enumerate(layers) if not layer.has_overlap(mask.array, box)
        )
        layers[layer_index].masks.append((mask.array, box))
        layer_labels.append((layer_index, len(layers[layer_index].masks)))
    start = [0, 0, 0]
    if segments and len(layers) * grid.size > _MAX_UNCROPPED_VOXELS:
        bounding_box = _merge_boxes([box for layer in layers for _, box in layer.masks])
        grid, start = grid.crop(bounding_box), [axis_slice.start for axis_slice in bounding_box]
        for layer in layers:
            layer.masks = [(mask, _make_relative_box(box, bounding_box)) for mask, box in layer.masks]
    fields = {
        **extra_fields,
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": " ".join(map(str, start[::-1])),
    }
    extents = [layer.format_extent() for layer in layers if layer.masks]
    for segment_index, (segment, (layer_index, label_value)) in enumerate(zip(segments, layer_labels, strict=True)):
        tags = {TERMINOLOGY_TAG: segment.terminology, RT_TYPE_TAG: segment.rt_type}
        segment_fields = {
            "ID": f"Segment_{segment_index + 1}",
            "Name": segment.name,
            "NameAutoGenerated": "0",
            "Color": " ".join(repr(float(channel)) for channel in get_segment_color(segment, segment_index)),
            "ColorAutoGenerated": "0",
            "Layer": str(layer_index),
            "LabelValue": str(label_value),
            "Extent": extents[layer_index],  # Slicer crops the entire layer to the extent of its first segment
            "Tags": "".join(f"{key}:{text.replace('|', ' ')}|" for key, text in tags.items() if text),
        }
        fields |= {f"Segment{segment_index}_{key}": text for key, text in segment_fields.items()}
    dtype = np.min_scalar_type(max(len(layer.masks) for layer in layers))
    fill_slice = np.zeros(grid.shape[1:] + (len(layers),) * (len(layers) > 1), dtype)
    write_nrrd(path, grid, fill_slice, _iterate_slices(layers, grid.shape[0], fill_slice), fields)


@dataclass
class _Layer:
    masks: list[tuple[np.ndarray, Box]] = field(default_factory=list)

    def has_overlap(self, mask: np.ndarray, box: Box) -> bool:
        for other, other_box in self.masks:
            intersection = tuple(
                slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, other_box, strict=True)
            )
            if all(axis_slice.start < axis_slice.stop for axis_slice in intersection) and np.any(
                mask[_make_relative_box(intersection, box)] & other[_make_relative_box(intersection, other_box)]
            ):
                return True
        return False

    def format_extent(self) -> str:
        return " ".join(
            f"{axis_slice.start} {axis_slice.stop - 1}"
            for axis_slice in _merge_boxes([box for _, box in self.masks])[::-1]
        )


def _merge_boxes(boxes: list[Box]) -> Box:
    return tuple(
        slice(min(axis_slice.start for axis_slice in axis_slices), max(axis_slice.stop for axis_slice in axis_slices))
        for axis_slices in zip(*boxes, strict=True)
    )


def _make_relative_box(inner: Box, outer: Box) -> Box:
    """Return `inner` relative to the start of `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))


def _iterate_slices(layers: list[_Layer], slice_count: int, fill_slice: np.ndarray) -> Iterator[np.ndarray]:
    for z in range(slice_count):
        plane = fill_slice
        for layer_index, layer in enumerate(layers):
            for label_value, (mask, box) in enumerate(layer.masks, 1):
                if box[0].start <= z < box[0].stop:
                    plane = np.zeros_like(fill_slice) if plane is fill_slice else plane
                    np.atleast_3d(plane)[box[1], box[2], layer_index][mask[z - box[0].start]] = label_value
        yield plane


def _parse_color(text: str) -> tuple[float, float, float] | None:
    if not text:
        return None
    red, green, blue = np.nan_to_num([float(channel) for channel in text.split()[:3]]).clip(0, 1).tolist()
    return red, green, blue
