"""Splitting molecules, against the distributions that it should follow."""

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from helpers import csc, shares
from scipy import stats
from sklearn.cluster import KMeans

import scimpeller as si
from scimpeller._matrix.blocks import Block, Counts
from scimpeller._matrix.dispersion import dispersions
from scimpeller._matrix.split import Split

SHARES = (0.1, 0.3, 0.6)


@pytest.mark.parametrize("rate", [0.5, 20, 5000])
def test_parts_are_independent_poisson(rate):
    counts = np.random.default_rng(0).poisson(rate, (400, 100))
    parts = [part.toarray().ravel() for part in Split(1).deal(csc(counts), np.arange(400), np.arange(100), SHARES)]
    np.testing.assert_array_equal(sum(parts), counts.ravel())
    np.testing.assert_allclose(np.cov(parts) / rate, np.diag(SHARES), atol=0.02)
    np.testing.assert_allclose(np.mean(parts, axis=1) / rate, SHARES, atol=0.02)


def test_a_block_is_dealt_as_in_the_whole():
    counts = np.random.default_rng(0).poisson(np.geomspace(1, 900, 20), (50, 20))
    whole = Split(1).deal(csc(counts), np.arange(50), np.arange(20), SHARES)[0].toarray()
    block = Split(1).deal(csc(counts[10:30, 5:]), np.arange(10, 30), np.arange(5, 20), (0.1, 0.9))[0].toarray()
    np.testing.assert_array_equal(block, whole[10:30, 5:])


@pytest.mark.parametrize("count", [1, 7, 200])
def test_each_part_is_binomial(count):
    parts = Split(1).deal(csc(np.full((400, 100), count)), np.arange(400), np.arange(100), SHARES)
    for part, share in zip(parts, SHARES):
        found = np.bincount(part.toarray().ravel().astype(int), minlength=count + 1) / 40_000
        np.testing.assert_allclose(found.cumsum(), stats.binom.cdf(np.arange(count + 1), count, share), atol=0.01)


@pytest.mark.parametrize("dispersion", [1e-9, 0.3, 3])
@pytest.mark.parametrize("count", [1, 9, 5000])
def test_thinning_is_beta_binomial(count, dispersion):
    part = Split(0).in_two(csc(np.full((400, 100), count)), slice(0, 400), 0.3, np.full(100, dispersion))[0]
    part = part.toarray().ravel()
    levels = np.unique(np.linspace(0.05, 0.95, 19) * count // 1)
    expected = stats.betabinom.pmf(np.arange(count + 1), count, 0.3 / dispersion, 0.7 / dispersion).cumsum()
    np.testing.assert_allclose((part[:, None] <= levels).mean(0), expected[levels.astype(int)], atol=0.015)
    assert part.mean() / count == pytest.approx(0.3, abs=0.008)


def test_dispersions_allow_for_depth_batches_and_gaps():
    rng, truth = np.random.default_rng(0), np.repeat([1e-6, 0.2, 1], 40)
    depth, batch = rng.lognormal(5, 0.8, 4000), rng.integers(3, size=4000)
    means = depth[:, None] * rng.lognormal(-4, 1, (3, 120))[batch]
    values = rng.poisson(means * rng.gamma(1 / truth, truth, means.shape)).astype(float)
    values[batch == 1, ::2] = np.nan
    found = dispersions(Counts([Block.of(csc(values))], [slice(0, 4000)], 120), depth, batch)
    np.testing.assert_allclose(found.reshape(3, 40).mean(1), [0, 0.2, 1], atol=0.02)


def test_a_part_can_be_split_again_with_the_same_seed(tissue):
    si.pp.split_counts(tissue, dispersion=0)
    si.pp.split_counts(tissue, dispersion=0, layer="train", keys_added=("first", "second"))
    single = (tissue.X == 1).toarray()
    assert tissue.layers["first"].toarray()[single].mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("dispersion", [0, 0.5])
def test_split_counts_keep_false_positives_nominal(dispersion):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(1, 1, 400) * (
        rng.gamma(1 / dispersion, dispersion, (500, 400)) if dispersion else np.ones((500, 1))
    )
    adata = AnnData(rng.poisson(rates))
    si.pp.split_counts(adata)
    assert np.median(adata.var["split_dispersion"]) == pytest.approx(dispersion, abs=0.05)

    def positives(cluster_on, test_on):
        points = sc.pp.pca(np.log1p(400 * shares(cluster_on)), n_comps=2)
        first, tested = KMeans(2, random_state=0).fit_predict(points) == 0, shares(test_on)
        return np.mean(stats.mannwhitneyu(tested[first], tested[~first]).pvalue < 0.05)

    assert positives(adata.layers["train"], adata.layers["test"]) < 0.085 < positives(adata.X, adata.X)


@pytest.mark.parametrize("share", [0.001, 0.999])
def test_a_lopsided_split_of_large_counts(share):
    first, second = Split(0).in_two(csc(np.full((400, 100), 250)), slice(0, 400), share)
    assert first.sum() / (first + second).sum() == pytest.approx(share, abs=1e-4)
