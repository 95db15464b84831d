"""Training, each graph and the vetting earn their place, on simulations in which they matter."""

import numpy as np
import pytest
from anndata import AnnData
from helpers import as_parts, divergence, shares

import scimpeller as si
from scimpeller._encoders.vetting import vet
from scimpeller._graphs.adjacency import extremes
from scimpeller._graphs.spatial import spatial_distances, touching


def error(adata, **options):
    return divergence(adata.layers["truth"], si.tl.impute(adata, copy=True, **options).layers["imputed"])


UNTRAINED = {"max_steps": 1, "learning_rate": 1e-9}


@pytest.fixture
def trajectory():
    """Shallow cells along a path that turns too often for a few components to follow."""
    rng = np.random.default_rng(0)
    time, peaks = rng.random((2000, 1)), rng.random(600)
    truth = 20 * shares(np.exp(-np.square((time - peaks) / 0.004)) + 0.001)
    return AnnData(rng.poisson(truth), layers={"truth": truth}, obsm={"X_noise": rng.normal(size=(2000, 2))})


def test_trained_impeller_beats_an_untrained_one():
    adata = si.datasets.tissue(n_cells=2500, n_genes=400, depth=200, spillover=0)
    assert error(adata) < 0.9 * error(adata, **UNTRAINED)


def test_trained_gaegat_beats_an_untrained_one(trajectory):
    options = {"method": "gaegat", "max_rounds": 1}
    assert error(trajectory, **options) < 0.98 * error(trajectory, **options, **UNTRAINED)


def test_the_spatial_graph_helps_in_smooth_shallow_tissue():
    adata = si.datasets.tissue(n_cells=2500, n_genes=200, depth=40, spillover=0)
    assert error(adata) < 0.85 * error(adata, graphs="gene")


def test_the_gene_graph_beats_one_that_says_nothing(trajectory):
    with_graph = error(trajectory)
    si.pp.gene_graph(trajectory, use_rep="X_noise")
    assert with_graph < 0.98 * error(trajectory)


def test_vetting_keeps_what_recurs_and_drops_what_was_fitted_to_noise():
    rng = np.random.default_rng(0)
    cause = rng.normal(size=(1500, 1))
    rates = 0.2 * np.exp(cause @ rng.normal(0, 0.3, (1, 200)))
    train, test = rng.poisson(rates, (5, 1500, 200)), rng.poisson(rates, (1, 1500, 200))
    # Each of these directions is one gene's sampling noise in the folds, as an overfitted network would learn it.
    overfitted = (train - rates)[:, :, :3] / np.sqrt(rates[:, :3])
    embedding = np.dstack([np.tile(cause, (5, 1, 1)), overfitted]).astype(np.float32)
    rotation, recurs = vet(as_parts(train, 1), embedding, as_parts(test, 1), embedding.mean(0, keepdims=True))
    assert recurs.sum() == 1
    assert abs(rotation[0, recurs.argmax()]) > 0.99


def test_gaegats_messages_help():
    adata = si.datasets.cells(n_cells=3000, n_genes=400, depth=500)
    assert error(adata, method="gaegat") < 0.97 * error(adata, method="gaegat", graph_autoencoder=False)


def test_touching_cells_are_the_four_nearest_and_give_their_extremes():
    rng = np.random.default_rng(0)
    xy, values = rng.random((300, 2)), rng.normal(size=(300, 3)).astype(np.float32)
    distance = np.linalg.norm(xy[:, None] - xy, axis=2) + np.diag(np.full(300, np.inf))
    graph = touching(spatial_distances(xy, np.zeros(300, int), n_neighbors=8), xy)
    expected = distance <= 1.03 * np.sort(distance, axis=1)[:, 3:4]
    np.testing.assert_array_equal(graph.toarray() > 0, expected)
    naive = [[*values[row].max(0), *values[row].min(0)] for row in expected]
    np.testing.assert_array_equal(extremes(graph, values), naive)
