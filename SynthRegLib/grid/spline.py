"""The cubic smoothing spline that estimates a sub-voxel field from integer-voxel displacements."""

import numpy as np
from scipy.linalg import toeplitz

from SynthRegLib.grid.field import Field


def fit_smoothing_spline(field: Field, roughness_penalty: float) -> Field:
    """Return the tensor-product spline at the nodes, in Reinsch's form. `roughness_penalty` assumes unit spacing."""
    vectors = field.vectors
    for axis, node_count in enumerate(field.grid.shape):
        if node_count > 3:
            second_difference = np.diff(np.eye(node_count), 2, axis=0)
            gram_matrix = toeplitz(np.pad([2 / 3, 1 / 6], (0, node_count - 4)))
            smoothing_matrix = np.linalg.inv(
                np.eye(node_count)
                + roughness_penalty * second_difference.T @ np.linalg.solve(gram_matrix, second_difference)
            )
            vectors = np.moveaxis(np.tensordot(smoothing_matrix, vectors, (1, axis)), 0, axis)
    return field.with_vectors(vectors)
