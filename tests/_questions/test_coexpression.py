import numpy as np
import pytest
from anndata import AnnData
from helpers import shares
from scipy import stats

import scimpeller as si


def drawn(rate, rng, depth=800, spread=0.4, **slots):
    counts = rng.poisson(shares(rate) * depth * rng.lognormal(0, spread, (len(rate), 1)))
    return AnnData(counts.astype(np.float32), **slots)


def test_modules_are_estimated_far_better_than_by_the_counts():
    rng, module = np.random.default_rng(0), np.arange(240) % 6
    causes = rng.normal(size=(2000, 6))[:, module] * (module < 4) * rng.choice([-0.6, 0.6], 240)
    rate = rng.lognormal(0, 1, 240) * np.exp(causes + rng.normal(0, 0.25, causes.shape))
    adata, pairs = drawn(rate, rng, depth=400), np.triu_indices(240, 1)
    si.tl.coexpression(adata)
    found, truth = adata.uns["coexpression"], np.corrcoef(shares(rate).T)[pairs]
    error = np.abs(found["correlation"][pairs] - truth)
    assert error.mean() < np.abs(np.corrcoef(shares(adata.X).T)[pairs] - truth).mean() / 3
    assert 0.85 < np.mean(error <= 2 * found["se"][pairs]) < 0.995


@pytest.mark.parametrize("depth", [200, 2000])
def test_a_pair_has_its_true_size_at_any_depth(depth):
    rng = np.random.default_rng(0)
    rate = np.ones((5000, 100))
    rate[:, :2] = np.exp(0.6 * rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 5000))
    pair = si.tl.coexpression(drawn(rate, rng, depth), genes=["0", "1"]).iloc[0]
    assert pair["se"] < 0.04
    assert pair["correlation"] == pytest.approx(np.corrcoef(shares(rate)[:, :2].T)[0, 1], abs=3 * pair["se"])
    assert pair["q"] < 1e-10


@pytest.mark.parametrize("spread", [0, 1.5])
def test_independent_genes_are_called_at_the_nominal_rate(spread):
    rng = np.random.default_rng(0)
    adata = drawn(rng.lognormal(0, 0.5, 800) * rng.lognormal(0, 0.4, (1500, 800)), rng, spread=spread)
    table = si.tl.coexpression(adata, genes=adata.var_names[:150])
    assert np.mean(table["p"] < 0.05) == pytest.approx(0.05, abs=0.01)
    assert (table["q"] <= 0.05).sum() <= 1


@pytest.mark.parametrize("argument", ["within", "batch_key", "library_key"])
def test_differences_between_groups_do_not_count(argument):
    rng = np.random.default_rng(0)
    kind, rate = np.arange(2000) % 2, rng.lognormal(0, 0.4, (2000, 200))
    rate[kind == 1, :2] *= 5
    adata = drawn(rate, rng, obs={"kind": kind})
    assert si.tl.coexpression(adata, genes=["0", "1"])["correlation"][0] > 0.5
    pair = si.tl.coexpression(adata, genes=["0", "1"], **{argument: "kind"}).iloc[0]
    assert abs(pair["correlation"]) < 0.05
    assert pair["p"] > 0.01


def test_pairs_use_the_cells_that_measured_both():
    rng = np.random.default_rng(0)
    rate = np.ones((4000, 100))
    rate[:, :3] = np.exp(0.5 * rng.normal(size=(4000, 1)) + 0.4 * rng.normal(size=(4000, 3)))
    adata = drawn(rate, rng)
    adata.X[:2000, 1] = adata.X[2000:, 2] = np.nan
    adata.X[:, 3] = 0
    si.tl.coexpression(adata, genes=["0", "1", "2", "3"])
    found = adata.uns["coexpression"]["correlation"]
    np.testing.assert_allclose(found[0, 1:3], np.corrcoef(rate[:, :3].T)[0, 1:], atol=0.08)
    assert np.isnan(found[[1, 0], [2, 3]]).all()


def test_the_table_and_the_arrays_agree(tissue):
    table = si.tl.coexpression(tissue, genes=["gene6", "gene40", "gene0", "gene6"])
    record = tissue.uns["coexpression"]
    assert list(record["genes"]) == ["gene6", "gene40", "gene0"]
    assert table["p"].is_monotonic_increasing
    np.testing.assert_allclose(table["q"], stats.false_discovery_control(table["p"]))
    first, second = (table[name].cat.codes for name in ("gene_1", "gene_2"))
    np.testing.assert_allclose(record["correlation"][second, first], table["correlation"], rtol=1e-6)
