"""Separable Gaussian and box filters. Arrays are extended with their edge values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from SynthRegLib.grid.resample import make_contiguous_float32
from SynthRegLib.grid.volume import Volume
from SynthRegLib.kernels.jit import compile_inline_function, compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, broadcast_scalar, load_lanes, store_lanes
from SynthRegLib.kernels.threads import parallel_for


def apply_gaussian_filter(array: np.ndarray, sigma_voxels: ArrayLike, step: ArrayLike = 1) -> np.ndarray:
    """Return `array` smoothed by a Gaussian along its first three axes, sampled at every `step`-th voxel."""
    return apply_separable_filter(
        array, [_make_gaussian_taps(sigma) for sigma in np.broadcast_to(sigma_voxels, 3)], step
    )


def apply_box_filter(array: np.ndarray, radius_voxels: ArrayLike, step: ArrayLike = 1) -> np.ndarray:
    """Return the mean of `array` over a box of half-width `radius_voxels`, sampled at every `step`-th voxel."""
    return apply_separable_filter(
        array, [np.ones(2 * radius + 1) for radius in np.broadcast_to(radius_voxels, 3)], step
    )


def blur_volume(volume: Volume, sigma_mm: float) -> Volume:
    return volume.with_array(apply_gaussian_filter(volume.array, sigma_mm / volume.grid.spacing_mm))


def downsample_volume(volume: Volume, spacing_mm: float) -> Volume:
    """Return `volume` low-pass filtered against aliasing at `spacing_mm`, and decimated by the largest valid step."""
    ratio = spacing_mm / volume.grid.spacing_mm
    if ratio.max() < 1.1:
        return volume
    step = np.maximum(ratio / 1.4, 1).astype(int)
    array = apply_gaussian_filter(volume.array, 0.42 * np.sqrt(np.maximum(ratio**2 - 1, 0)), step)
    return Volume(array, volume.grid.make_subgrid(0, array.shape[:3], step))


def apply_separable_filter(array: np.ndarray, taps: Sequence[np.ndarray], step: ArrayLike = 1) -> np.ndarray:
    """Return `array` filtered along each of its first three axes, as float32.

    `taps` has one odd-length filter per axis. Each filter is normalized to a sum of 1.
    """
    steps = np.broadcast_to(step, 3).astype(np.int64)
    shape = array.shape[:3]
    out = np.empty((*(-(-np.array(shape) // steps)), *array.shape[3:]), np.float32)
    normalized_taps = [
        make_contiguous_float32(axis_taps / axis_taps.sum() if size > 1 else np.ones(1))
        for axis_taps, size in zip(taps, shape, strict=True)
    ]
    source = make_contiguous_float32(array).reshape(*shape[:2], -1)
    channel_count = source.shape[2] // shape[2]
    flat_out = out.reshape(*out.shape[:2], -1)
    parallel_for(
        _convolve_rows,
        out.shape[0] * out.shape[1],
        source,
        *normalized_taps,
        steps,
        channel_count,
        flat_out,
        operation_count=array.size // 4,
    )
    return out


def _make_gaussian_taps(sigma: float) -> np.ndarray:
    radius = int(3 * sigma + 0.5) if sigma > 0.25 else 0
    return np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 0.25)) ** 2)


@compile_inline_function
def _sum_weighted_rows(
    source: np.ndarray, source_offsets: np.ndarray, taps: np.ndarray, out: np.ndarray, out_offset: int, count: int
) -> None:
    """Set `out[out_offset + i]` to the sum of `taps[t] * source[source_offsets[t] + i]`, for i below `count`."""
    if count < LANE_COUNT:
        for i in range(count):
            value = np.float32(0)
            for tap in range(len(taps)):
                value += taps[tap] * source[source_offsets[tap] + i]
            out[out_offset + i] = value
        return
    for block_start in range(0, count, LANE_COUNT):
        i, values = min(block_start, count - LANE_COUNT), broadcast_scalar(0)
        for tap in range(len(taps)):
            values += taps[tap] * load_lanes(source, source_offsets[tap] + i)
        store_lanes(out, out_offset + i, values)


@compile_kernel
def _convolve_rows(
    start: int,
    stop: int,
    source: np.ndarray,
    taps_z: np.ndarray,
    taps_y: np.ndarray,
    taps_x: np.ndarray,
    step: np.ndarray,
    channel_count: int,
    out: np.ndarray,
) -> None:
    """Run all three passes on one output slice at a time, so that the intermediate results stay in the CPU cache."""
    (depth, height, width), out_width = source.shape, out.shape[2]
    flat_source, flat_out, margin = source.reshape(-1), out.reshape(-1), len(taps_x) // 2 * channel_count
    plane, undecimated_row = np.empty(height * width, np.float32), np.empty(width, np.float32)
    # The y pass finishes all rows before the x pass starts: a load that straddles a recent store stalls the CPU.
    padded, pitch = np.empty(out.shape[1] * (width + 2 * margin), np.float32), width + 2 * margin
    source_offsets = np.empty(max(len(taps_z), len(taps_y), len(taps_x)), np.int64)
    for k in range(start // out.shape[1], (stop - 1) // out.shape[1] + 1):
        rows = range(max(start - k * out.shape[1], 0), min(stop - k * out.shape[1], out.shape[1]))
        for tap in range(len(taps_z)):
            source_offsets[tap] = min(max(k * step[0] + tap - len(taps_z) // 2, 0), depth - 1) * len(plane)
        _sum_weighted_rows(flat_source, source_offsets, taps_z, plane, 0, len(plane))
        for j in rows:
            for tap in range(len(taps_y)):
                source_offsets[tap] = min(max(j * step[1] + tap - len(taps_y) // 2, 0), height - 1) * width
            left, right = j * pitch + margin, j * pitch + margin + width
            _sum_weighted_rows(plane, source_offsets, taps_y, padded, left, width)
            for i in range(margin):
                padded[left - 1 - i] = padded[left - 1 - i + channel_count]
                padded[right + i] = padded[right + i - channel_count]
        for j in rows:
            for tap in range(len(taps_x)):
                source_offsets[tap] = j * pitch + tap * channel_count
            out_offset = (k * out.shape[1] + j) * out_width
            if step[2] == 1:
                _sum_weighted_rows(padded, source_offsets, taps_x, flat_out, out_offset, width)
                continue
            _sum_weighted_rows(padded, source_offsets, taps_x, undecimated_row, 0, width)
            for channel in range(channel_count):
                for i in range(out_width // channel_count):
                    flat_out[np.uint64(out_offset + i * channel_count + channel)] = undecimated_row[
                        np.uint64(i * step[2] * channel_count + channel)
                    ]
