"""Each step of the gene model, against a library or a simulation."""

import numpy as np
import pytest
from helpers import as_parts, csc, shares
from scipy import sparse, stats
from scipy.special import rel_entr
from sklearn.linear_model import PoissonRegressor

from scimpeller._gene_model.false_discoveries import discoveries, tail_p_values
from scimpeller._gene_model.intercepts import fit_factors
from scimpeller._gene_model.link import bent_rates, fit_bends
from scimpeller._gene_model.pool import ShareSums, fit_reliability, pool_factors
from scimpeller._gene_model.prior import fit_prior
from scimpeller._gene_model.refinement.apply import refine
from scimpeller._gene_model.refinement.entries import Fold, add_entries, empty_entries
from scimpeller._gene_model.refinement.rings import N_TERMS, OWN, interleave
from scimpeller._gene_model.refinement.weights import fit_weights
from scimpeller._gene_model.regression import regress, sample_rows
from scimpeller._gene_model.signal_tests import flat_shares, follows_p_values, overdispersion_p_values, patch_p_values
from scimpeller._graphs.adjacency import edges_of
from scimpeller._graphs.partition import stratify
from scimpeller._graphs.spatial import spatial_distances


def test_gene_head_matches_scikit_learn():
    rng = np.random.default_rng(0)
    embedding, depth = rng.normal(size=(2000, 4)).astype(np.float32), rng.uniform(0.5, 2, 2000).astype(np.float32)
    counts = rng.poisson(depth[:, None] * np.exp(embedding @ rng.normal(0, 0.6, (4, 5)) - 1))
    batch = np.zeros(2000, dtype=int)
    table = sample_rows(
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


def test_genes_follow_the_embedding_only_if_they_do():
    rng = np.random.default_rng(0)
    embedding = np.tile(rng.normal(size=(1, 800, 3)).astype(np.float32), (5, 1, 1))
    rates = np.geomspace(0.002, 2, 1200) * rng.gamma(1, 1, (800, 1200))
    rates[:, -20:] *= np.exp(0.4 * embedding[0, :, :1])
    counts = rng.poisson(rates, (5, *rates.shape))
    p_values = follows_p_values(as_parts(counts, 1), csc(counts.sum(0)), embedding, np.ones(3), rng)
    assert stats.kstest(p_values[:-20], "uniform").pvalue > 0.001
    assert p_values[-20:].max() < 1e-3


def test_tail_p_values_go_below_what_counting_allows():
    p_values = tail_p_values(stats.chi2.isf([0.1, 1e-3, 1e-6], 2), stats.chi2.rvs(2, size=4000, random_state=0))
    np.testing.assert_allclose(np.log10(p_values), [-1, -3, -6], rtol=0.2)


@pytest.mark.parametrize("level", [0.002, 0.1, 5])
def test_the_patch_test_holds_its_level_for_any_dispersion_and_has_power(level):
    rng, batch, depth = np.random.default_rng(0), np.zeros(1500, dtype=int), np.ones(1500, dtype=np.float32)
    xy = rng.random((1500, 2))
    graph = edges_of(spatial_distances(xy, batch))

    def rejected(rates):
        counts = csc(rng.poisson(rates * rng.gamma(2, 0.5, (1500, 500))))
        return np.mean(patch_p_values(counts, depth, batch, flat_shares(counts, depth, batch, 1), graph) < 0.01)

    assert rejected(level) < 0.025
    assert rejected(level + (xy[:, :1] < 0.1) * (1 + level)) > 0.95


def test_the_prior_finds_the_covariance_and_each_genes_size():
    rng, total = np.random.default_rng(0), np.full(3000, 2000.0)
    axes, variance = np.linalg.qr(rng.normal(size=(6, 6)))[0], np.geomspace(1e-3, 0.1, 6)
    size = rng.choice([0.3, 10], 3000)
    coefficients = rng.normal(0, np.sqrt(size[:, None] * variance)) @ axes.T
    prior = fit_prior(rng.normal(total[:, None] * coefficients, np.sqrt(2000)), total, np.ones(3000))
    assert np.abs((prior.axes * axes).sum(0)).min() > 0.98
    np.testing.assert_allclose(prior.variance / prior.variance[-1], variance / variance[-1], rtol=0.25)
    for true_size in (0.3, 10):
        assert np.median(prior.size[size == true_size]) * prior.variance[-1] == pytest.approx(0.1 * true_size, rel=0.4)


def test_bends_recover_a_gene_that_switches_off_and_leave_a_straight_one():
    rng = np.random.default_rng(0)
    score = rng.normal(size=4000).astype(np.float32)
    log_rates = np.column_stack([score + 1.5 * np.minimum(score - 0.5, 0), score])
    folds, embedding = as_parts(rng.poisson(np.exp(log_rates), (5, 4000, 2)), 1), np.tile(score[:, None], (5, 1, 1))
    factor, bend, knot = fit_bends(folds, embedding, csc(np.zeros((4000, 2))), np.ones((2, 1), np.float32), np.ones(2))
    np.testing.assert_allclose([factor, bend], [[1, 1], [1.5, 0]], atol=0.3)
    found, truth = shares(bent_rates(score[:, None] * factor, bend, knot).T), shares(np.exp(log_rates).T)
    assert rel_entr(truth, found).sum(1).max() < 0.003


def test_the_own_counts_weight_is_the_genes_dispersion():
    """For a gamma rate with variance d, the posterior mean is (1 + d * y) / (1 + d * e)."""
    rng, dispersion, n_cells = np.random.default_rng(0), np.repeat([0.1, 1], 20), 2000
    counts = rng.poisson(rng.gamma(1 / dispersion, dispersion, (n_cells, 40)), (5, n_cells, 40))
    no_edges, ones = sparse.csr_array((n_cells, n_cells), dtype=np.float32), np.ones(n_cells, dtype=np.float32)
    fold, budget = Fold(4 * ones, ones, interleave(no_edges, no_edges, no_edges)), np.full(40, 5.0 * n_cells)
    entries = empty_entries(budget, 5 * n_cells)
    for number, held in enumerate(counts):
        add_entries(
            entries, fold, np.ones((40, n_cells), np.float32), csc(counts.sum(0)), csc(held), np.ones(40), number
        )
    allowed = np.tile(np.arange(N_TERMS) == OWN, (40, 1))
    weights = fit_weights([entries], allowed, counts.sum((0, 1)))
    np.testing.assert_allclose(weights[:, OWN].reshape(2, 20).mean(1), [0.1, 1], rtol=0.15)
    assert not weights[~allowed].any()


def test_the_pool_is_held_against_small_shifts_and_gives_way_to_large_ones():
    sums = ShareSums(np.array([0.505, 0.8, 0.1]), np.full(3, 0.5), np.ones(3, dtype=bool))
    signal_factor, pool_factor = pool_factors(sums, reliability=1)
    np.testing.assert_allclose(signal_factor, [0.5 / 0.505, 1, 1])
    np.testing.assert_allclose(pool_factor, [1, 0.4, 1.8])
    np.testing.assert_array_equal(pool_factors(sums, reliability=0)[1], 1)


@pytest.mark.parametrize("real_part", [0, 0.5, 1])
def test_reliability_is_the_part_of_the_excess_that_is_real(real_part):
    rng = np.random.default_rng(0)
    excess = rng.normal(0, 0.05, 3000)
    held_signal = rng.binomial(50, 0.6 + real_part * excess)
    sums = ShareSums(0.6 + excess, np.full(3000, 0.4), np.ones(3000, dtype=bool))
    assert fit_reliability(sums, held_signal, 50 - held_signal) == pytest.approx(real_part, abs=0.07)
