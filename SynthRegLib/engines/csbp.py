"""Constant-space belief propagation (Heinrich et al. 2011): each finer level of nodes keeps fewer labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from SynthRegLib.engines.belief_propagation import NEIGHBOUR_COUNT, propagate_beliefs
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.resample import make_contiguous_float32
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.jit import compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, broadcast_scalar, load_lanes, store_lanes, sum_lanes
from SynthRegLib.kernels.threads import parallel_for
from SynthRegLib.similarity.image_metric import ImageMetric

# The maximum entry count of a cost batch, the only table over all labels. It is independent of the label count.
_COST_BATCH_SIZE = 2**20


@dataclass(frozen=True, kw_only=True)
class CsbpSettings:
    max_label_count: int = 5000
    """The label spacing is the smallest whole number of voxels that keeps the label count within this limit."""
    stride: int = 4
    """The node spacing at the finest level, in voxels."""
    label_counts: tuple[int, ...] = (128, 48, 16)
    """The number of labels per node at each level, a multiple of 16. Each level halves the node spacing."""
    sample_count: int = 125
    """The number of voxels that are compared for a node."""
    weight: float = 0.1
    """The weight of the diffusion regularizer, relative to a data cost of 1."""
    truncation_mm: float = 12.0
    """The displacement difference of adjacent nodes at which the pairwise cost saturates, to permit sliding."""
    sweep_count: int = 4


@dataclass(frozen=True, eq=False)
class _Level:
    shape: tuple[int, ...]
    labels: np.ndarray
    messages: np.ndarray


def make_displacement_labels(range_voxels: float, shape: tuple[int, ...], max_count: int) -> np.ndarray:
    """Return integer displacements (z, y, x), one per row, of at most `range_voxels` and half of `shape`."""
    ranges, step = np.minimum(range_voxels, np.array(shape) // 2), 1
    while np.prod(counts := 2 * np.ceil(ranges / step).astype(int) + 1) > max(max_count, 27):
        step += 1
    return step * (np.indices(counts).reshape(3, -1).T - counts // 2)


def run_belief_propagation(metric: ImageMetric, start: Warp, search_mm: float, settings: CsbpSettings) -> Field:
    """Return the integer-voxel field that is applied before `start`, of up to `search_mm` along each axis."""
    grid, spacing_mm = metric.grid, metric.grid.spacing_mm.max()
    displacements = make_displacement_labels(search_mm / spacing_mm, grid.shape, settings.max_label_count)
    data_cost, level = _DataCost(metric, start, displacements), None
    for level_index, label_count in enumerate(settings.label_counts):
        stride = settings.stride * 2 ** (len(settings.label_counts) - 1 - level_index)
        shape = tuple(-(-size // stride) for size in grid.shape)
        labels, costs, messages = _select_labels(data_cost, level, shape, stride, label_count, settings.sample_count)
        coordinates = displacements.astype(np.float32)[labels].transpose(0, 2, 1)
        weight, truncation = settings.weight / stride**2, settings.truncation_mm / spacing_mm
        beliefs = propagate_beliefs(shape, costs, coordinates, messages, weight, truncation, settings.sweep_count)
        level = _Level(shape, labels, messages)
    best = displacements[np.take_along_axis(labels, beliefs.argmin(axis=1)[:, None], axis=1)]
    nodes = grid.make_subgrid((np.minimum(stride, grid.shape) - 1) / 2, shape, stride)
    return Field((best.reshape(*shape, 3) * spacing_mm).astype(np.float32), nodes)


def _select_labels(
    data_cost: _DataCost, parent: _Level | None, shape: tuple[int, ...], stride: int, count: int, sample_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each node's `count` best labels among its parent's, their data costs, and the inherited messages."""
    nodes = np.indices(shape).reshape(3, -1).T
    labels, costs = np.empty((len(nodes), count), np.int32), np.empty((len(nodes), count), np.float32)
    messages = np.zeros((len(nodes), NEIGHBOUR_COUNT, count), np.float32)
    all_labels = np.resize(np.arange(data_cost.label_count, dtype=np.int32), (1, max(count, data_cost.label_count)))
    candidates = parent.labels if parent else all_labels
    parent_indices = np.asarray(np.ravel_multi_index(nodes.T // 2, parent.shape) if parent else [0] * len(nodes))
    batch_size = max(2, _COST_BATCH_SIZE // candidates.shape[1])
    for batch in (slice(first, first + batch_size) for first in range(0, len(nodes), batch_size)):
        rows = parent_indices[batch]
        batch_costs = data_cost.compute_costs(nodes[batch], stride, sample_count, candidates, rows)
        beliefs = batch_costs + parent.messages[rows].sum(axis=1) if parent else batch_costs
        best = np.argpartition(beliefs, count - 1, axis=1)[:, :count]
        labels[batch], costs[batch] = candidates[rows[:, None], best], np.take_along_axis(batch_costs, best, axis=1)
        if parent:
            messages[batch] = parent.messages[rows[:, None], :, best].transpose(0, 2, 1)
    return labels, costs, messages


class _DataCost:
    """The mean descriptor distance over a node's voxels, at the images' full resolution."""

    def __init__(self, metric: ImageMetric, start: Warp, displacements: np.ndarray) -> None:
        self.label_count, self._grid = len(displacements), metric.grid
        self._images = (*metric.compute_descriptors(start), make_contiguous_float32(metric.weights / 255**2))
        self._displacements, squared_norms = np.ascontiguousarray(displacements), (displacements**2).sum(axis=1)
        tie_break = 1e-4 * metric.weights.sum() * squared_norms / max(squared_norms.max(), 1)
        self._tie_break = make_contiguous_float32(tie_break)

    def compute_costs(
        self, nodes: np.ndarray, stride: int, sample_count: int, candidates: np.ndarray, parents: np.ndarray
    ) -> np.ndarray:
        """Return, for each of `nodes`, the cost of each label in its parent's row of `candidates`."""
        # Samples extend slightly into the neighbouring nodes' voxels, which stabilizes the finest level.
        positions = np.linspace(-1, 1, round(sample_count ** (1 / self._grid.dimension))) * 0.6 * stride
        offsets = np.unique(np.rint((stride - 1) / 2 + positions)).astype(int)
        axes = [offsets if size > 1 else [0] for size in self._grid.shape]
        pattern = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
        out = np.empty((len(nodes), candidates.shape[1]), np.float32)
        arguments = np.ascontiguousarray(nodes * stride), pattern, self._displacements, self._tie_break, candidates
        parallel_for(
            _sum_costs, len(out), *self._images, *arguments, parents, out, operation_count=out.size * len(pattern) // 8
        )
        return out


@compile_kernel
def _sum_costs(
    start: int,
    stop: int,
    fixed: np.ndarray,
    moving: np.ndarray,
    voxel_weights: np.ndarray,
    lane_weights: np.ndarray,
    origins: np.ndarray,
    pattern: np.ndarray,
    displacements: np.ndarray,
    tie_break: np.ndarray,
    candidates: np.ndarray,
    parents: np.ndarray,
    out: np.ndarray,
) -> None:
    depth, height, width = voxel_weights.shape
    voxels, offsets = np.empty((len(pattern), 3), np.int64), np.empty(len(pattern), np.int64)
    samples, scale = np.empty(len(pattern) * LANE_COUNT, np.float32), load_lanes(lane_weights, 0) / len(pattern)
    for node in range(start, stop):
        count, low, high = 0, (depth, height, width), (0, 0, 0)
        for position in pattern:
            k, j, i = origins[node, 0] + position[0], origins[node, 1] + position[1], origins[node, 2] + position[2]
            if 0 <= k < depth and 0 <= j < height and 0 <= i < width and voxel_weights[k, j, i] > 0.5:
                voxels[count, 0], voxels[count, 1], voxels[count, 2] = k, j, i
                offsets[count] = ((k * height + j) * width + i) * LANE_COUNT
                store_lanes(samples, count * LANE_COUNT, load_lanes(fixed, offsets[count]))
                low, high = (
                    (min(low[0], k), min(low[1], j), min(low[2], i)),
                    (max(high[0], k), max(high[1], j), max(high[2], i)),
                )
                count += 1
        for column in range(out.shape[1]):
            label = candidates[parents[node], column]
            dz, dy, dx = displacements[label, 0], displacements[label, 1], displacements[label, 2]
            total, label_offset = broadcast_scalar(0), ((dz * height + dy) * width + dx) * LANE_COUNT
            if (
                min(low[0] + dz, low[1] + dy, low[2] + dx) >= 0
                and max(high[0] + dz - depth, high[1] + dy - height, high[2] + dx - width) < 0
            ):
                for n in range(count):
                    difference = load_lanes(moving, offsets[n] + label_offset) - load_lanes(samples, n * LANE_COUNT)
                    total += difference * difference
            else:
                # The displaced indices must be clamped to the image bounds.
                for n in range(count):
                    k, j = min(max(voxels[n, 0] + dz, 0), depth - 1), min(max(voxels[n, 1] + dy, 0), height - 1)
                    offset = ((k * height + j) * width + min(max(voxels[n, 2] + dx, 0), width - 1)) * LANE_COUNT
                    difference = load_lanes(moving, offset) - load_lanes(samples, n * LANE_COUNT)
                    total += difference * difference
            out[node, column] = sum_lanes(total * scale) + tie_break[label]
