"""The statistics, each against a library or a simulation."""

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.linear_model import PoissonRegressor

from scimpeller._counts.blocks import Block, Counts
from scimpeller._counts.head import normaliser, regress
from scimpeller._counts.intercepts import fit_factors
from scimpeller._counts.refine import interleave, refine
from scimpeller._counts.residuals import discoveries, flat_shares, overdispersion_p_values
from scimpeller._counts.split import Split
from scimpeller._counts.thinning import dispersions, thin
from scimpeller._graphs.partition import stratify
from scimpeller._runtime.products import product

SHARES = (0.1, 0.3, 0.6)


def csc(values):
    return sparse.csc_array(np.asarray(values, dtype=np.float32))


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
    part = thin(csc(np.full((400, 100), count)), 0, 0.3, np.full(100, dispersion), 0).data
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


@pytest.mark.parametrize("width", [1, 9, 16, 17, 64, 70, 129])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_product_matches_scipy(layout, width):
    matrix = sparse.random_array((70, 40), density=0.05, format=layout, random_state=0)
    values, base, factor = np.split(np.random.default_rng(0).normal(size=(111, width)), [40, 110])
    np.testing.assert_allclose(product(matrix, values), matrix @ values, atol=1e-5)
    if layout == "csr":
        found = product(matrix, values, (base, factor[0]))
        np.testing.assert_allclose(found, matrix @ values + base * factor, atol=1e-5)


def test_gene_head_matches_scikit_learn():
    rng = np.random.default_rng(0)
    embedding, depth = rng.normal(size=(2000, 4)).astype(np.float32), rng.uniform(0.5, 2, 2000).astype(np.float32)
    counts = rng.poisson(depth[:, None] * np.exp(embedding @ rng.normal(0, 0.6, (4, 5)) - 1))
    batch = np.zeros(2000, dtype=int)
    table = normaliser(
        embedding, depth, np.arange(2000), batch, stratify(embedding, batch, 50, 16, rng, depth), 1, 2000, rng
    )
    found = regress(table, counts.T @ embedding, counts.sum(0)[None], np.full((5, 4), 50.0), np.zeros((5, 4)))
    for gene in range(5):
        model = PoissonRegressor(alpha=50 / depth.sum(), tol=1e-8).fit(embedding, counts[:, gene] / depth, depth)
        np.testing.assert_allclose(found[gene], model.coef_, atol=5e-3)


@pytest.mark.parametrize("n_genes", [7, 16, 23, 70])
def test_refinement_matches_its_equation(n_genes):
    rng = np.random.default_rng(0)
    rings = [sparse.csr_array(rng.random((30, 30)) < 0.2, dtype=np.float32) for _ in range(3)]
    shares, weights, (raw,) = np.split(rng.random((36, n_genes), dtype=np.float32), [30, 35])
    counts, depth = rng.poisson(2, shares.shape), rng.uniform(1, 5, 30).astype(np.float32)
    weights[2, :40] = 0
    expected = shares * depth[:, None]
    above = 1 + sum(w * term for w, term in zip(weights, [counts, counts / expected, *(r @ counts for r in rings)]))
    below = 1 + sum(w * term for w, term in zip(weights, [expected, 1, *(r @ expected for r in rings)]))
    naive = (1 - raw) * shares * above / below + raw * counts / depth[:, None]
    evidence = np.empty_like(shares)
    refine(shares, csc(counts), depth, interleave(*rings), weights, raw, evidence)
    np.testing.assert_allclose(evidence, above - weights[1] * counts / expected, rtol=1e-3)
    np.testing.assert_allclose(shares, naive, rtol=1e-4)


@pytest.mark.parametrize("level", [0.01, 0.3, 10])
def test_overdispersion_test_holds_its_level_and_has_power(level):
    rng, batch = np.random.default_rng(0), np.zeros(1500, dtype=int)
    depth = rng.lognormal(0, 0.5, 1500)

    def rejected(rates):
        counts = csc(rng.poisson(rates))
        return np.mean(overdispersion_p_values(counts, depth, batch, flat_shares(counts, depth, batch, 1)) < 0.03)

    rates = np.tile(level * depth[:, None], 1000)
    assert rejected(rates) < 0.07
    assert rejected(rates * rng.gamma(level, 1 / level, rates.shape)) > 0.9


def test_discoveries_are_benjamini_hochberg_when_most_are_null():
    p_values = np.concatenate([np.linspace(0.02, 1, 990), np.geomspace(1e-8, 0.01, 10)])
    np.testing.assert_array_equal(discoveries(p_values, 0.05), stats.false_discovery_control(p_values) <= 0.05)


def test_intercepts_keep_real_differences_and_no_others():
    observed = np.random.default_rng(0).poisson(20, (2, 500)).astype(float)
    observed[:, 0] = 10, 1000
    factors = fit_factors(observed, np.ones((2, 500)))
    assert factors[1, 0] / factors[0, 0] > 70
    assert np.median(np.abs(np.log(factors[1, 1:] / factors[0, 1:]))) < 0.01
