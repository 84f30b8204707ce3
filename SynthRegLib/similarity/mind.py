"""MIND-SSC (Heinrich et al. 2013): a modality-independent descriptor of the patch self-similarity around a voxel."""

from itertools import combinations

import numpy as np

from SynthRegLib.grid.resample import make_contiguous_float32
from SynthRegLib.kernels.jit import compile_inline_function, compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, broadcast_scalar, load_lanes, reduce_min, store_lanes, sum_lanes
from SynthRegLib.kernels.threads import parallel_for

MIND_CHANNEL_COUNT = 12
_ROWS_PER_BAND = 24


def _make_pair_signs() -> np.ndarray:
    """Return each neighbour's (row) sign in each channel (column). A channel compares two non-opposite neighbours."""
    signs = np.zeros((6, LANE_COUNT), np.float32)
    for channel, pair in enumerate((a, b) for a, b in combinations(range(6), 2) if a // 2 != b // 2):
        signs[pair, channel] = 1, -1
    return signs


_SIGNS = _make_pair_signs()


def compute_mind(image: np.ndarray, noise_level: float) -> np.ndarray:
    """Return uint8 descriptors with shape (z, y, x, 16), of which the first 12 lanes are used.

    Intensity differences well below `noise_level` are suppressed as noise.
    """
    out = np.empty((*image.shape, LANE_COUNT), np.uint8)
    band_count, noise_variance = -(-image.shape[1] // _ROWS_PER_BAND), np.float32(noise_level**2 + 1e-12)
    parallel_for(
        _compute_band_descriptors,
        band_count * len(image),
        band_count,
        make_contiguous_float32(image),
        noise_variance,
        _SIGNS,
        out,
        operation_count=image.size,
    )
    return out


@compile_inline_function
def _compute_row_distances(
    image: np.ndarray, k: int, j: int, signs: np.ndarray, out: np.ndarray, out_offset: int
) -> None:
    """Write the squared differences of row (`k`, `j`), summed over a window of three along x, at `out_offset`."""
    depth, height, width = image.shape
    z_lower, z_upper = image[max(k - 1, 0), j], image[min(k + 1, depth - 1), j]
    y_lower, y_upper, row = image[k, max(j - 1, 0)], image[k, min(j + 1, height - 1)], image[k, j]
    s0, s1, s2 = load_lanes(signs, 0), load_lanes(signs, LANE_COUNT), load_lanes(signs, 2 * LANE_COUNT)
    s3, s4, s5 = load_lanes(signs, 3 * LANE_COUNT), load_lanes(signs, 4 * LANE_COUNT), load_lanes(signs, 5 * LANE_COUNT)
    second_previous = previous = broadcast_scalar(0)
    for x in range(-1, width + 1):
        clamped_x = min(max(x, 0), width - 1)
        left, i, right = (
            np.uint64(max(clamped_x - 1, 0)),
            np.uint64(clamped_x),
            np.uint64(min(clamped_x + 1, width - 1)),
        )
        difference = (
            s0 * z_lower[i] + s1 * z_upper[i] + s2 * y_lower[i] + (s3 * y_upper[i] + s4 * row[left] + s5 * row[right])
        )
        squared = difference * difference
        if x > 0:
            store_lanes(out, out_offset + (x - 1) * LANE_COUNT, second_previous + previous + squared)
        second_previous, previous = previous, squared


@compile_kernel
def _compute_band_descriptors(
    start: int, stop: int, band_count: int, image: np.ndarray, noise_variance: float, signs: np.ndarray, out: np.ndarray
) -> None:
    """Process each band of rows through all slices, so that its three planes of patch distances stay in the cache.

    The distances of slice k are stored in slot `k % 3` of a ring buffer.
    """
    depth, height, width = image.shape
    row_stride = width * LANE_COUNT
    plane_stride = (_ROWS_PER_BAND + 2) * row_stride
    ring_buffer, source_slots = np.empty(3 * plane_stride, np.float32), np.empty(3, np.int64)
    padding_values = np.zeros(LANE_COUNT, np.float32)
    padding_values[MIND_CHANNEL_COUNT:] = 1e30
    padding = load_lanes(padding_values, 0)
    for band in range(start // depth, -(-stop // depth)):
        first_row, first_slice = band * height // band_count, max(start - band * depth, 0)
        row_count = (band + 1) * height // band_count - first_row
        for k in range(first_slice - 1, min(stop - band * depth, depth) + 1):
            if 0 <= k < depth:
                for j in range(row_count + 2):
                    offset = k % 3 * plane_stride + j * row_stride
                    _compute_row_distances(
                        image, k, min(max(first_row + j - 1, 0), height - 1), signs, ring_buffer, offset
                    )
            if k <= first_slice:
                continue
            for slice_index in range(k - 2, k + 1):  # a slice outside the image reads the slot of the edge slice
                source_slots[slice_index % 3] = min(max(slice_index, 0), depth - 1) % 3
            for offset in range(0, row_count * row_stride, LANE_COUNT):
                distance = broadcast_scalar(0)
                for slot in range(3):
                    ring_offset = source_slots[slot] * plane_stride + offset
                    distance += (
                        load_lanes(ring_buffer, ring_offset)
                        + load_lanes(ring_buffer, ring_offset + row_stride)
                        + load_lanes(ring_buffer, ring_offset + 2 * row_stride)
                    )
                mean = sum_lanes(distance) * np.float32(1 / MIND_CHANNEL_COUNT)
                excess = (distance + padding - reduce_min(distance + padding)) * (
                    np.float32(1) / (mean + np.float32(27) * noise_variance)
                )
                # 1 / (1 + x + x^2 / 2) approximates exp(-x).
                store_lanes(
                    out, ((k - 1) * height + first_row) * row_stride + offset, 255 / (1 + excess * (1 + excess * 0.5))
                )
