import numpy as np
import pytest
from anndata import AnnData
from helpers import csc
from scipy import stats

import scimpeller as si
from scimpeller._graphs.adjacency import edges_of
from scimpeller._graphs.spatial import spatial_distances
from scimpeller._questions.depth_trend import DepthTrend
from scimpeller._questions.p_values import Null
from scimpeller._questions.pairs import near_pairs

XY = np.column_stack(np.divmod(np.arange(1600), 40)).astype(float)
WAVE = np.sin(XY[:, :1] / 4) * np.sqrt(2)
# Depth has a pattern of its own, as it does in tissue.
DEPTH = np.exp(0.5 * np.cos(XY[:, 1:] / 5) + np.random.default_rng(0).normal(0, 0.3, (1600, 1)))


def with_background(rate, rng, **slots):
    """Counts at `rate`, followed by 200 plain genes that make up most of the depth."""
    counts = rng.poisson(np.hstack([rate, np.tile(8 * DEPTH, 200)]))
    return AnnData(counts.astype(np.float32), obsm={"spatial": XY}, **slots)


def answers(adata, **options):
    return si.tl.spatial_genes(adata, **options).loc[adata.var_names]


@pytest.mark.parametrize("kind", ["poisson", "overdispersed", "following depth", "rare"])
def test_genes_without_a_pattern_get_uniform_p_values(kind):
    rng, shape = np.random.default_rng(1), (1600, 600)
    rate = {
        "poisson": DEPTH * np.ones(shape),
        "overdispersed": DEPTH * rng.gamma(0.5, 2, shape),
        "following depth": DEPTH ** rng.uniform(0.5, 1.5, 600),
        "rare": DEPTH * np.full(shape, 0.1),
    }[kind]
    table = answers(with_background(rate, rng))[:600]
    assert stats.kstest(table["p"], "uniform").pvalue > 0.001
    assert (table["q"] <= 0.05).sum() <= 1


def test_weak_patterns_are_found_and_ranked_first():
    rng = np.random.default_rng(0)
    adata = with_background(DEPTH * np.exp(0.25 * WAVE * rng.choice([-1, 1], 20)), rng)
    table = si.tl.spatial_genes(adata)
    assert set(table.index[:20]) == set(adata.var_names[:20])
    assert (adata.var["spatial_q"][:20] <= 0.05).all()
    np.testing.assert_allclose(table["q"], stats.false_discovery_control(table["p"]))


@pytest.mark.parametrize("level", [1, 10])
def test_the_effect_is_the_spatial_share_of_the_true_variance(level):
    rng = np.random.default_rng(0)
    pattern = np.exp(0.4 * WAVE * np.tile([-1, 1], 10))
    rate = pattern * rng.lognormal(0, 0.4, pattern.shape)
    truth = np.mean(stats.variation(pattern) ** 2 / stats.variation(rate) ** 2)
    effect = answers(with_background(level * DEPTH * rate, rng))["effect"][:20]
    assert effect.mean() == pytest.approx(truth, abs=0.06)


@pytest.mark.parametrize("argument", ["within", "batch_key"])
def test_differences_between_groups_do_not_count(argument):
    rng = np.random.default_rng(0)
    kind = rng.random((1600, 1)) < 0.1 + 0.02 * XY[:, :1]
    rate = np.hstack([np.where(kind, 3, rng.uniform(0.1, 0.5, 30)), np.exp(0.4 * WAVE * np.ones(5))])
    adata = with_background(DEPTH * rate, rng, obs={"kind": kind[:, 0]})
    assert (answers(adata)["q"][:35] <= 0.05).all()
    called = answers(adata, **{argument: "kind"})["q"] <= 0.05
    assert called[:30].sum() <= 1
    assert called[30:35].all()


def test_a_region_where_genes_were_not_measured_is_no_pattern():
    rng = np.random.default_rng(0)
    adata = with_background(DEPTH * np.exp(0.4 * WAVE * (np.arange(105) >= 100)), rng)
    adata.X[XY[:, 0] < 15, :105] = np.nan
    table = answers(adata)
    assert stats.kstest(table["p"][:100], "uniform").pvalue > 0.001
    assert (table["q"][100:105] < 0.01).all()


def test_sets_of_pairs_agree_with_their_dense_matrices():
    rng = np.random.default_rng(0)
    xy, section, values = rng.random((300, 2)), np.arange(300) % 2, rng.normal(size=(300, 3)).astype(np.float32)
    for pairs in near_pairs(edges_of(spatial_distances(xy, section)), xy, section):
        matrix = pairs.times(np.eye(300, dtype=np.float32))
        assert set(np.unique(matrix)) == {0, 1}
        np.testing.assert_array_equal(matrix, matrix.T)
        assert not matrix[(section[:, None] != section) | np.eye(300, dtype=bool)].any()
        found = pairs.agreement(values, np.square(values).sum(0))
        np.testing.assert_allclose(found, np.diag(values.T @ matrix @ values), atol=1e-2)


def test_residuals_are_those_of_least_squares_on_the_measured_cells():
    rng = np.random.default_rng(0)
    stratum, depth, values = np.arange(200, dtype=np.int32) % 2, rng.uniform(1, 9, 200), rng.poisson(2, (200, 1)) * 1.0
    values[:30] = np.nan
    found = DepthTrend.of(stratum, depth).residuals(csc(values))[:, 0]
    cells = (stratum == 1) & (np.arange(200) >= 30)
    line = np.polyval(np.polyfit(depth[cells], values[cells, 0], 1), depth[cells])
    np.testing.assert_allclose(found[cells], values[cells, 0] - line, atol=1e-4)
    assert not found[:30].any()


def test_the_null_matches_a_chi_square_and_ranks_beyond_underflow():
    statistic, ones = np.array([0.0, 10, 100, 5000, 6000]), np.ones(5)
    found = Null(variance=8 * ones, third=32 * ones, step=0 * ones).log_upper_tail(statistic)
    # With four degrees of freedom, the tail at x is (1 + x / 2) exp(-x / 2).
    half = (statistic + 4) / 2
    np.testing.assert_allclose(found, np.log1p(half) - half, rtol=1e-5)
