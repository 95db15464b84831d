import numpy as np
import pytest
from anndata import AnnData
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

import scimpeller as si
from scimpeller._graphs.adjacency import second_ring, unweighted
from scimpeller._graphs.neighbors import nearest


def graph_of(xy, **options):
    adata = AnnData(np.ones((len(xy), 3)), obsm={"spatial": xy})
    si.pp.spatial_graph(adata, **options)
    return adata.obsp["spatial_connectivities"].toarray() > 0, adata.obsp["spatial_distances"].toarray()


def hexagons(side=20):
    row, column = np.divmod(np.arange(side * side), side)
    return np.column_stack([column + row % 2 / 2, row * np.sqrt(3) / 2])


@pytest.mark.parametrize("n_dims", [2, 3])
def test_radius_is_equation_1(n_dims):
    xy = np.random.default_rng(0).random((200, n_dims))
    edges, distances = graph_of(xy, radius=0.15)
    expected = (cdist(xy, xy) <= 0.15) & ~np.eye(200, dtype=bool)
    np.testing.assert_array_equal(edges, expected)
    np.testing.assert_allclose(distances, cdist(xy, xy) * expected)


def test_nearest_neighbours_match_scikit_learn():
    xy = np.random.default_rng(0).random((200, 2))
    expected = NearestNeighbors(n_neighbors=4).fit(xy).kneighbors_graph().toarray() > 0
    np.testing.assert_array_equal(graph_of(xy, n_neighbors=4)[0], expected | expected.T)


@pytest.mark.parametrize("unit", [1e-3, 1, 137.5])
def test_default_finds_the_lattice_around_holes_and_outliers(unit):
    xy = hexagons()
    xy = np.vstack([xy[np.linalg.norm(xy - [10, 8], axis=1) > 1.6], [[40, 40], [-9, 3]]])
    np.testing.assert_array_equal(graph_of(xy * unit)[0], np.isclose(cdist(xy, xy), 1))


def test_default_does_not_bridge_a_gap_in_scattered_cells():
    xy = np.random.default_rng(0).random((2000, 2))
    xy = xy[np.abs(xy[:, 0] - 0.5) > 0.05]
    edges, left = graph_of(xy)[0], xy[:, 0] < 0.5
    assert not edges[left][:, ~left].any()
    assert np.mean(edges.sum(1) >= 3) > 0.97


def test_a_radius_in_the_wrong_units_is_refused():
    with pytest.raises(ValueError, match="neighbours a cell"):
        graph_of(np.random.default_rng(0).random((3000, 2)), radius=50)


def test_second_ring_is_two_steps_away():
    near = graph_of(hexagons(8))[0]
    expected = (near @ near) & ~near & ~np.eye(64, dtype=bool)
    np.testing.assert_array_equal(second_ring(unweighted(sparse.csr_array(near))).toarray(), expected)


def test_a_nested_index_finds_the_nearest(monkeypatch):
    monkeypatch.setattr("scimpeller._graphs.neighbors._FEW_LISTS", 8)
    monkeypatch.setattr("scimpeller._graphs.neighbors._LIST_SIZE", 16)
    points = np.random.default_rng(0).normal(size=(20_000, 4))
    exact = NearestNeighbors(n_neighbors=5).fit(points).kneighbors()[1]
    assert (nearest(points, 5)[0][:, :, None] == exact[:, None]).any(2).mean() > 0.97


@pytest.mark.parametrize(("n_points", "recall"), [(1500, 0.9999), (20_000, 0.9)])
def test_gene_graph_finds_the_nearest(n_points, recall):
    points = np.random.default_rng(0).normal(size=(n_points, 20)) / np.arange(1, 21) ** 0.7
    adata = AnnData(sparse.csr_matrix((n_points, 3)), obsm={"X_pca": points})
    si.pp.gene_graph(adata, use_rep="X_pca", n_neighbors=10)
    exact = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(points).kneighbors_graph(mode="distance")
    shared = (adata.obsp["gene_distances"] > 0).multiply(exact > 0)
    assert shared.sum() / exact.nnz >= recall
    assert abs(shared.multiply(adata.obsp["gene_distances"] - exact)).max() < 1e-4


def test_fewer_cells_than_neighbours():
    assert (nearest(np.arange(6.0).reshape(3, 2), 5)[0] >= 0).sum(1).tolist() == [2, 2, 2]


def test_pruning_drops_edges_beyond_mean_plus_sd(tissue):
    whole = si.pp.gene_graph(tissue, copy=True).obsp["gene_distances"].toarray()
    pruned = si.pp.gene_graph(tissue, prune=True, copy=True).obsp["gene_distances"].toarray()
    for before, after in zip(whole, pruned):
        lengths = before[before > 0]
        limit = lengths.mean() + lengths.std()
        clear = ~np.isclose(before, limit, rtol=1e-5)
        np.testing.assert_array_equal(after[clear], np.where(before <= limit, before, 0)[clear])


def test_gene_graph_joins_cells_of_one_type(tissue):
    si.pp.gene_graph(tissue)
    first, second = tissue.obsp["gene_distances"].nonzero()
    types = tissue.obs["cell_type"].to_numpy()
    assert np.mean(types[first] == types[second]) > 0.9
