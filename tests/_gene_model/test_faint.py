"""Wide, nearly empty data takes shortcuts, which must give what the whole passes give."""

import numpy as np
import pytest
from anndata import AnnData
from helpers import csc
from scipy import sparse

import scimpeller as si
from scimpeller._gene_model import scoring, shares, stratum_sums
from scimpeller._gene_model.faint import burst_weights, is_faint
from scimpeller._matrix.split import TRAIN


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(-4.2, 1.3, 1500) * np.exp(rng.normal(size=(5000, 2)) @ rng.normal(0, 0.6, (2, 1500)))
    counts = rng.poisson(rates)
    adata = AnnData(sparse.csr_matrix(counts + rng.binomial(counts, 0.05), dtype=np.float32))
    return adata, si.tl.fit(adata, max_steps=100)


def test_shortcuts_give_the_layer_and_score_of_the_whole_passes(wide, monkeypatch):
    adata, model = wide
    assert model._fit.genes.faint.mean() > 0.3
    monkeypatch.setattr(scoring, "_SAMPLED_GENES", 150)
    found = si.tl.impute(adata, model=model, copy=True)
    monkeypatch.setattr(shares.Shares, "light", property(lambda self: np.zeros(len(self.raw), dtype=bool)))
    expected = si.tl.impute(adata, model=model, copy=True)
    np.testing.assert_allclose(found.layers["imputed"].sum(1), adata.X.sum(1).A1, rtol=1e-4)
    assert np.abs(found.layers["imputed"] - expected.layers["imputed"]).sum() < 2e-3 * adata.X.sum()
    assert found.uns["imputed"]["scores"]["bits"] == pytest.approx(expected.uns["imputed"]["scores"]["bits"], rel=0.01)


def test_intercepts_from_a_sample_of_cells_keep_the_genes_totals(wide, monkeypatch):
    adata, model = wide
    monkeypatch.setattr(stratum_sums, "_SUMMED_CELLS", 30)
    totals = si.tl.impute(adata, model=model, copy=True).layers["imputed"].sum(0)
    observed = adata.X.sum(0).A1
    assert np.median(np.abs(totals - observed)[observed > 20] / observed[observed > 20]) < 0.03


def test_a_marker_of_a_rare_type_is_not_faint():
    rng = np.random.default_rng(0)
    rates = np.column_stack([np.full(5000, 0.02), 2.0 * (np.arange(5000) < 50), np.full(5000, 0.2)])
    assert is_faint(csc(rng.poisson(rates))).tolist() == [True, False, False]


@pytest.mark.parametrize("burst", [0, 0.1])
def test_burst_weights_are_the_simulated_ones(burst):
    rng = np.random.default_rng(0)
    rates = rng.gamma(0.02 / burst, burst, (5000, 300)) if burst else np.full((5000, 300), 0.02)
    found = burst_weights(csc(rng.poisson(rates)), np.ones(5000), np.zeros((300, 2)))
    assert found.mean() * TRAIN == pytest.approx(burst, abs=0.01)
