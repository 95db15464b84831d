import numpy as np
import pytest
from helpers import check_second_order, random_graph

from scimpeller._graphs.paths import Paths
from scimpeller._graphs.walks import walker
from scimpeller._runtime.workers import use_threads


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 3), (4, 0.3), (0.01, 1)])
@pytest.mark.parametrize(("n_cells", "density"), [(9, 0.3), (30, 0.5)])
def test_second_order_frequencies(p, q, n_cells, density):
    graph = random_graph(n_cells, density)
    check_second_order(graph, walker(graph, p=p, q=q)(np.arange(300_000) % (n_cells - 1), 4, 0), p, q)


def test_a_cell_without_neighbours_stays():
    assert (walker(random_graph(9, 0.3), q=2)(np.array([8, 8]), 5, 0) == 8).all()


def test_threads_do_not_change_the_walks():
    sample, starts = walker(random_graph(50, 0.1), p=2, q=0.5), np.arange(100_000) % 50
    with use_threads(1):
        one = sample(starts, 5, 7)
    with use_threads(3):
        np.testing.assert_array_equal(sample(starts, 5, 7), one)
    assert (sample(starts, 5, 8) != one).mean() > 0.4


@pytest.mark.parametrize(("p", "q", "tolerance"), [(1, 1, 0.04), (0.5, 3, 0.6)])
def test_hop_means_are_the_mean_over_walks(p, q, tolerance):
    graph, values = random_graph(12, 0.2), np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
    walks = walker(graph, p=p, q=q)(np.repeat(np.arange(12), 20_000), 4, 1)
    found = list(Paths(graph, p, q).hop_means(values, 3))
    np.testing.assert_allclose(found, values[walks[1:]].reshape(3, 12, -1, 3).mean(2), atol=tolerance)


@pytest.mark.parametrize("q", [1, 2])
def test_weighted_sum_is_that_of_the_hop_means(q):
    values, weights = np.split(np.random.default_rng(0).normal(size=(34, 21)).astype(np.float32), [30])
    paths = Paths(random_graph(30, 0.2), q=q)
    naive = np.einsum("sc,snc->nc", weights, [values, *paths.hop_means(values, 3)])
    np.testing.assert_allclose(paths.weighted_sum(values, weights), naive, atol=1e-5)
