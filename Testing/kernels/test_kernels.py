import numba
import numpy as np
import pytest

from SynthRegLib.kernels.simd import load_lanes, reduce_min, select_if_less, store_lanes, sum_each_vector, sum_lanes
from SynthRegLib.kernels.threads import parallel_for


@numba.njit
def apply_all_lane_operations(floats, integers, out, rounded):
    a, b = load_lanes(floats, 3), load_lanes(integers, 1)
    store_lanes(out, 0, (a + b) * 2 - 1 / (b + 1))
    store_lanes(out, 16, select_if_less(a, b, a, 7))
    store_lanes(out, 32, sum_each_vector((a, b, a * b)))
    store_lanes(rounded, 0, a)
    return sum_lanes(a), reduce_min(a)


def test_lane_operations_match_numpy():
    rng = np.random.default_rng(0)
    floats, integers = 255 * rng.random(19, np.float32), rng.integers(256, size=17, dtype=np.uint8)
    out, rounded = np.empty((3, 16), np.float32), np.empty(16, np.uint8)
    a, b = floats[3:], np.float32(integers[1:])
    assert apply_all_lane_operations(floats, integers, out, rounded) == pytest.approx((a.sum(), a.min()))
    sums = [a.sum(), b.sum(), a @ b, *[0] * 13]
    np.testing.assert_allclose(out, [(a + b) * 2 - 1 / (b + 1), np.where(a < b, a, 7), sums], rtol=1e-5)
    np.testing.assert_array_equal(rounded, np.rint(a))


def test_load_lanes_out_of_bounds_raises_with_bounds_check(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    sum_at_offset = numba.njit(lambda array, offset: sum_lanes(load_lanes(array, offset)))
    assert sum_at_offset(np.ones(20, np.float32), 4) == 16
    for offset in (-1, 5):
        with pytest.raises(IndexError):
            sum_at_offset(np.ones(20, np.float32), offset)


@pytest.mark.parametrize("thread_count", [1, 3, 64])
def test_parallel_for_partitions_indices_and_propagates_exceptions(monkeypatch, thread_count):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
    ranges = []
    parallel_for(lambda start, stop: ranges.append(range(start, stop)), 10, operation_count=10**9)
    assert len(ranges) == min(thread_count, 10)
    assert sorted(index for indices in ranges for index in indices) == list(range(10))
    with pytest.raises(ZeroDivisionError):
        parallel_for(lambda start, stop: 1 / (10 - stop), 10, operation_count=10**9)
