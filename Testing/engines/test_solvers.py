from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from SynthRegLib.engines.belief_propagation import NEIGHBOUR_COUNT, propagate_beliefs
from SynthRegLib.engines.csbp import make_displacement_labels
from SynthRegLib.engines.elastic_solver import ElasticSolver
from SynthRegLib.grid.field import Field
from SynthRegLib.similarity.linearization import COMPONENT_COUNT, SYMMETRIC_INDICES, Linearization
from Testing.oblique import make_oblique_grid


@pytest.mark.parametrize("truncation", [2.0, 100.0])
@pytest.mark.parametrize("shape", [(4, 1, 1), (1, 4, 1), (1, 1, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_propagate_beliefs_on_chain_matches_exhaustive_search(shape, truncation, seed):
    rng = np.random.default_rng(seed)
    costs, labels = 5 * rng.random((4, 16), np.float32), np.float32(rng.integers(-3, 4, (4, 3, 16)))
    beliefs = propagate_beliefs(
        shape, costs, labels, np.zeros((4, NEIGHBOUR_COUNT, 16), np.float32), 0.3, truncation, 4
    )
    choices = np.array(list(product(range(16), repeat=4)))
    label_distances = np.linalg.norm(np.diff(labels[range(4), :, choices], axis=1), axis=-1)
    energies = costs[range(4), choices].sum(axis=1) + 0.3 * (np.minimum(label_distances, truncation) ** 2).sum(axis=1)
    np.testing.assert_array_equal(beliefs.argmin(axis=1), choices[energies.argmin()])


def test_displacement_labels_match_paper_count_and_coarsen_for_wider_range():
    assert len(make_displacement_labels(12, (8, 20, 200), 5000)) == 9 * 21 * 25 == 4725
    wide_labels = make_displacement_labels(40, (200, 200, 200), 5000)
    assert len(wide_labels) <= 5000
    assert wide_labels.max() >= 40


def test_elastic_solver_step_matches_direct_sparse_solution():
    rng, grid = np.random.default_rng(0), make_oblique_grid((7, 6, 5), (2, 2, 2))
    node_count, (stiffness, bulk, bending) = grid.size, 0.5 + rng.random((3, *grid.shape))
    gradients = rng.standard_normal((3, *grid.shape))
    components = np.zeros((COMPONENT_COUNT, *grid.shape), np.float32)
    components[:9] = [
        *rng.standard_normal(gradients.shape),
        *(gradients[a] * gradients[b] for a, b in SYMMETRIC_INDICES),
    ]
    field = Field(rng.standard_normal((*grid.shape, 3), np.float32), grid)
    step = ElasticSolver(grid).solve_step(field, Linearization(components, grid), stiffness, bulk, bending, 500)

    def make_difference_operator(axis, stencil, first_offset):
        rows = sum(weight * np.eye(grid.shape[axis], k=first_offset + k) for k, weight in enumerate(stencil))
        rows[np.abs(rows.sum(axis=1)) > 0] = 0  # drop stencils that extend beyond the grid
        factors = [sparse.csr_array(rows if a == axis else np.eye(size)) for a, size in enumerate(grid.shape)]
        return sparse.kron(sparse.kron(factors[0], factors[1]), factors[2])

    def make_derivative(component, axis):
        return sparse.kron(np.eye(3)[[component]], make_difference_operator(axis, (-0.5, 0.5), 0))

    strains = [(make_derivative(a, b) + make_derivative(b, a)) / np.sqrt(2) for a, b in product(range(3), repeat=2)]
    laplacian = sum(make_difference_operator(axis, (0.25, -0.5, 0.25), -1) for axis in range(3))
    elastic_matrix = sum(strain.T @ sparse.diags(stiffness.ravel()) @ strain for strain in strains)
    divergence = sum(make_derivative(a, a) for a in range(3))
    elastic_matrix += divergence.T @ sparse.diags(bulk.ravel()) @ divergence
    elastic_matrix += sparse.kron(np.eye(3), laplacian.T @ sparse.diags(bending.ravel()) @ laplacian)
    data_matrix = sparse.bmat([[sparse.diags((a * b).ravel()) for b in gradients] for a in gradients])
    expected = spsolve(
        (elastic_matrix + data_matrix).tocsc(),
        -components[:3].ravel() - elastic_matrix @ np.moveaxis(field.vectors, -1, 0).ravel(),
    )
    assert np.linalg.norm(step.reshape(node_count, 3).T.ravel() - expected) < 0.05 * np.linalg.norm(expected)
