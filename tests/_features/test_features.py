"""The training sample, the components and the mixing of batches."""

import numpy as np
import pytest
from helpers import csc
from sklearn.linear_model import LinearRegression

import scimpeller as si
from scimpeller._anndata.reading import read
from scimpeller._anndata.values import locate
from scimpeller._features.basis import fit_basis
from scimpeller._features.batch_mixing import mix_batches
from scimpeller._features.sample import choose_cells


def test_the_sample_is_bounded_and_keeps_unusual_cells_and_surroundings():
    adata = si.datasets.tissue(n_cells=20_000, n_genes=200, keep_truth=False)
    cells = choose_cells(read(adata, locate(adata, None, False), "spatial").data, 0, most=3000)
    assert cells.reference.sum() <= 3001
    # Chance would keep 0.15. Simulations differ, from 0.71 to 0.84, in how many of the 100 rare cells stand out.
    assert cells.reference[adata.obs["cell_type"] == "rare"].mean() > 0.7
    assert cells.sampled().spatial_graph.nnz > 4 * cells.reference.sum()


@pytest.mark.parametrize("rank", [0, 3])
def test_the_components_are_those_that_were_planted(rank):
    rng = np.random.default_rng(0)
    causes, depth = rng.normal(size=(1000, rank)), rng.lognormal(0, 0.4, (1000, 1))
    counts = csc(rng.poisson(depth * np.exp(causes @ rng.normal(0, 0.25, (rank, 400)))))
    basis = fit_basis(counts, counts.sum(1), np.arange(400), None, 400, None, rng)
    assert basis.n_own == rank
    components = basis.project(counts[:, basis.genes], counts.sum(1))
    assert all(LinearRegression().fit(components, cause).score(components, cause) > 0.85 for cause in causes.T)


def test_mixing_removes_each_types_offset_and_leaves_a_type_of_one_batch():
    rng = np.random.default_rng(0)
    kind, batch = rng.integers(4, size=3000), rng.integers(2, size=3000)
    batch[kind == 3] = 0
    clean = 6 * np.eye(10)[kind] + rng.normal(0, 0.5, (3000, 10))
    shifted = (clean + batch[:, None] * rng.normal(0, 0.5, (4, 10))[kind]).astype(np.float32)
    mixed = mix_batches(shifted, batch, rng)

    def gap(points, number):
        first, second = (points[(kind == number) & (batch == code)].mean(0) for code in (0, 1))
        return np.linalg.norm(first - second)

    assert all(gap(mixed, number) < 0.25 * gap(shifted, number) for number in range(3))
    assert np.linalg.norm((mixed - shifted)[kind == 3].mean(0)) < 0.1
