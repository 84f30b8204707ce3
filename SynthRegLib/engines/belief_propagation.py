"""Min-sum belief propagation on a lattice with a small label set per node (Heinrich et al. 2011, eq. 2)."""

import numpy as np

from SynthRegLib.grid.resample import make_contiguous_float32
from SynthRegLib.kernels.jit import compile_kernel
from SynthRegLib.kernels.simd import LANE_COUNT, broadcast_scalar, load_lanes, reduce_min, select_if_less, store_lanes
from SynthRegLib.kernels.threads import parallel_for

NEIGHBOUR_COUNT = 6


def propagate_beliefs(
    shape: tuple[int, ...],
    costs: np.ndarray,
    labels: np.ndarray,
    messages: np.ndarray,
    weight: float,
    truncation: float,
    sweep_count: int,
) -> np.ndarray:
    """Return each node's belief for each of its labels; lower is better. `messages` is updated in place.

    `costs` has shape (node, k), `labels` (node, 3, k) and `messages` (node, 6, k), with k a multiple of 16. The
    pairwise cost of neighbouring labels at a distance d is `weight * min(d, truncation)^2`.
    """
    parities = np.indices(shape).sum(axis=0).ravel() % 2
    constant_arguments = (
        np.array(shape),
        make_contiguous_float32(costs),
        make_contiguous_float32(labels * weight**0.5),
        np.float32(weight * truncation**2),
    )
    for nodes in [np.flatnonzero(parities == parity) for parity in (0, 1)] * sweep_count:
        parallel_for(
            _send_messages,
            len(nodes),
            nodes,
            *constant_arguments,
            messages,
            operation_count=len(nodes) * costs.shape[1],
        )
    return costs + messages.sum(axis=1)


@compile_kernel
def _send_messages(
    start: int,
    stop: int,
    nodes: np.ndarray,
    shape: np.ndarray,
    costs: np.ndarray,
    labels: np.ndarray,
    max_pairwise_cost: float,
    messages: np.ndarray,
) -> None:
    """Send the messages of `nodes`. They have one checkerboard parity, and write only to nodes of the other parity."""
    label_count = costs.shape[1]
    belief, outgoing = np.empty(label_count, np.float32), np.empty(label_count, np.float32)
    strides = (shape[1] * shape[2], shape[2], 1)
    for node in nodes[start:stop]:
        for first_label in range(0, label_count, LANE_COUNT):
            belief_sum = load_lanes(costs, node * label_count + first_label)
            for direction in range(NEIGHBOUR_COUNT):
                belief_sum += load_lanes(messages, (node * NEIGHBOUR_COUNT + direction) * label_count + first_label)
            store_lanes(belief, first_label, belief_sum)
        node_labels = labels[node]
        for direction in range(NEIGHBOUR_COUNT):
            axis, sign = direction // 2, 2 * (direction % 2) - 1
            if not 0 <= node // strides[axis] % shape[axis] + sign < shape[axis]:
                continue
            neighbour, min_outgoing = node + sign * strides[axis], np.float32(np.inf)
            for first_label in range(0, label_count, LANE_COUNT):
                partial_belief = load_lanes(belief, first_label) - load_lanes(
                    messages, (node * NEIGHBOUR_COUNT + direction) * label_count + first_label
                )
                store_lanes(outgoing, first_label, partial_belief)
                min_outgoing = min(min_outgoing, reduce_min(partial_belief))
            for first_label in range(0, label_count, LANE_COUNT):
                label_offset = neighbour * 3 * label_count + first_label
                z, y, x = (
                    load_lanes(labels, label_offset),
                    load_lanes(labels, label_offset + label_count),
                    load_lanes(labels, label_offset + 2 * label_count),
                )
                min_cost = broadcast_scalar(min_outgoing + max_pairwise_cost)
                for label in range(label_count):
                    dz, dy, dx = z - node_labels[0, label], y - node_labels[1, label], x - node_labels[2, label]
                    cost = outgoing[label] + dz * dz + dy * dy + dx * dx
                    min_cost = select_if_less(cost, min_cost, cost, min_cost)
                store_lanes(
                    messages,
                    (neighbour * NEIGHBOUR_COUNT + (direction ^ 1)) * label_count + first_label,
                    min_cost - min_outgoing,
                )
