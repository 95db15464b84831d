"""Ordinary inputs on which a layer, its score or the user's object could go wrong."""

import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from helpers import dense, divergence, fingerprint, shares
from scipy import sparse

import scimpeller as si


def impute(values, **options):
    return si.tl.impute(AnnData(sparse.csr_matrix(values, dtype=np.float32)), copy=True, **options)


def outside_bits(layer, seen, held):
    genes = seen.any(0)
    ratio = shares(layer[:, genes]) / shares(seen.sum(0, keepdims=True)[:, genes])
    return (held[:, genes] * np.log2(0.99 * ratio + 0.01)).sum() / held[:, genes].sum()


def few_markers(n_genes):
    rates = np.full((600, n_genes), 0.3)
    rates[:, :10], rates[:200, :10] = 0.05, 5
    return rates


@pytest.mark.parametrize("n_genes", [100, 500, 5000])
def test_flat_genes_give_way_to_a_few_strong_markers(n_genes):
    counts = np.random.default_rng(1).poisson(few_markers(n_genes))
    adata = impute(counts)
    layer, flat = adata.layers["imputed"], ~adata.var["imputed_signal"].to_numpy()
    assert layer[:200, :10].mean() > 4.5
    assert layer[200:, :10].mean() < 0.2
    np.testing.assert_allclose(layer.sum(1), counts.sum(1), rtol=1e-4)
    np.testing.assert_allclose(shares(layer[:, flat]), np.tile(shares(layer[:1, flat]), (600, 1)), rtol=1e-4)
    assert n_genes < 5000 or adata.uns["imputed"]["n_directions"] > 0


@pytest.mark.parametrize("kind", ["markers", "sparse", "tissue"])
def test_the_score_is_that_of_the_layer(kind):
    rng = np.random.default_rng(0)
    rates = {
        "markers": lambda: few_markers(500),
        "sparse": lambda: np.tile(shares(rng.lognormal(0, 2, (1, 8000))) * 4, (2000, 1)),
        "tissue": lambda: si.datasets.tissue(n_cells=800, n_genes=200, depth=100).layers["truth"],
    }[kind]()
    seen, held = rng.poisson(rates), rng.poisson(5 * rates)
    seen, held = seen[seen.any(1)], held[seen.any(1)]
    adata = impute(seen)
    true = outside_bits(adata.layers["imputed"], seen, held)
    assert abs(adata.uns["imputed"]["scores"]["bits"] - true) < 0.02 + 0.15 * abs(true)


@pytest.mark.parametrize("depth", [5, 50, 1000])
@pytest.mark.parametrize("in_tissue", [False, True])
def test_noise_is_not_called_signal_at_any_level(depth, in_tissue):
    rng = np.random.default_rng(depth)
    counts = rng.poisson(depth * rng.gamma(4, 0.25, (800, 1)) * shares(rng.lognormal(0, 2.5, (1, 4000))))
    adata = AnnData(sparse.csr_matrix(counts), obsm={"spatial": rng.random((800, 2))} if in_tissue else None)
    si.tl.impute(adata)
    assert adata.var["imputed_signal"][counts.any(0)].mean() < 0.003


def test_weak_genes_without_signal_stay_flat_beside_genes_with_signal():
    rng, counts = np.random.default_rng(0), dense(si.datasets.cells(n_cells=800, n_genes=300).X)
    levels = np.repeat([1, 3, 10, 100], 400)
    decoys = rng.poisson(counts.sum(1, keepdims=True) / counts.sum() * levels)
    signal = impute(np.hstack([counts, decoys])).var["imputed_signal"].to_numpy()
    assert signal[300:].sum() < 0.08 * signal.sum()


@pytest.mark.parametrize("batch_key", [None, "half"])
@pytest.mark.parametrize("change", [np.asarray, np.log1p, np.sqrt])
def test_a_flat_gene_is_one_number_on_a_normalised_scale(batch_key, change):
    adata = si.datasets.cells(n_cells=1000, n_genes=400, depth=500)
    adata.obs["half"] = pd.Categorical(np.random.default_rng(0).choice(["a", "b"], 1000))
    sc.pp.normalize_total(adata)
    adata.X.data = change(adata.X.data)
    si.tl.impute(adata, batch_key=batch_key)
    flat = adata.layers["imputed"][:, ~adata.var["imputed_signal"].to_numpy()]
    assert flat.shape[1] > 80
    assert np.mean((flat == np.median(flat, axis=0)).mean(0) > 0.98) > 0.98


def test_nearly_empty_droplets_cost_the_cells_little():
    cells, rng = si.datasets.cells(n_cells=600, n_genes=300, depth=400), np.random.default_rng(0)
    counts, truth = dense(cells.X), cells.layers["truth"]
    droplets = rng.multinomial(3, counts.sum(0, dtype=float) / counts.sum(dtype=float), size=40_000)
    among, alone = (impute(x).layers["imputed"][:600] for x in (np.vstack([counts, droplets]), counts))
    flat_error = divergence(truth, np.tile(counts.sum(0), (600, 1)))
    assert flat_error - divergence(truth, among) > 0.97 * (flat_error - divergence(truth, alone))


@pytest.mark.parametrize("n_panel_cells", [20, 350])
def test_a_small_panel_joined_to_a_transcriptome(n_panel_cells):
    adata = si.datasets.cells(n_cells=700, n_genes=2500, depth=8000)
    adata.X, adata.obs["panel"] = dense(adata.X), np.arange(700) < n_panel_cells
    adata.X[:n_panel_cells, 40:] = np.nan
    si.tl.impute(adata, batch_key="panel")
    found, truth = (adata.layers[name][:n_panel_cells, 40:].sum() for name in ("imputed", "truth"))
    assert 0.8 < found / truth < 1.25


@pytest.mark.parametrize("n_panel_cells", [20, 120, 300])
def test_panels_that_share_no_gene_are_refused(tissue, n_panel_cells):
    tissue.X = dense(tissue.X)
    tissue.X[:n_panel_cells, 30:], tissue.X[n_panel_cells:, :30] = np.nan, np.nan
    with pytest.raises(ValueError, match="nothing links"):
        si.tl.impute(tissue)


def test_a_few_cells_that_share_no_gene_get_finite_values(tissue):
    tissue.X = dense(tissue.X)
    tissue.X[:4, 30:], tissue.X[4:, :30] = np.nan, np.nan
    si.tl.impute(tissue)
    assert np.isfinite(tissue.layers["imputed"]).all()


def test_decoys_that_barely_vary_make_no_false_pairs(tissue):
    def nearly_flat(adata):
        wobble = 1 + 0.002 * np.random.default_rng(0).normal(size=(adata.n_obs, 1))
        return adata.X.sum(0).A * np.where(adata.var_names.str.startswith("decoy"), wobble, 1)

    table = si.tl.evaluate(tissue, methods=nearly_flat).set_index("metric")
    assert table.loc["false_pairs", "value"] == 0


def test_biotypes_are_genes_and_centred_antibodies_are_copied(tissue, imputed):
    antibodies = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32)
    kinds = ["Antibody Capture", "ADT", None, "lncRNA"] + ["protein_coding"] * 118
    var = pd.DataFrame({"feature_types": kinds}, index=np.arange(122).astype(str))
    adata = AnnData(np.hstack([antibodies, dense(tissue.X)]), var=var, obsm=dict(tissue.obsm))
    si.tl.impute(adata)
    np.testing.assert_allclose(adata.layers["imputed"], np.hstack([antibodies, imputed.layers["imputed"]]), rtol=2e-5)


@pytest.mark.parametrize("slot", ["X", "graph"])
@pytest.mark.parametrize(("array", "value"), [("indices", 10**8), ("indices", -1), ("indptr", 10**8)])
def test_damaged_indices_are_refused(tissue, slot, array, value):
    si.pp.spatial_graph(tissue)
    getattr(tissue.X if slot == "X" else tissue.obsp["spatial_connectivities"], array)[5] = value
    with pytest.raises(ValueError, match="damaged"):
        si.tl.impute(tissue)


def test_only_what_we_wrote_is_replaced(imputed):
    imputed.obs["imputed_cluster"], imputed.layers["imputed_sd"] = "mine", imputed.X
    si.tl.impute(imputed, max_steps=5)
    assert (imputed.obs["imputed_cluster"] == "mine").all()
    assert "imputed_sd" in imputed.layers
    before = fingerprint(imputed)
    for options, key in (({"method": "gaegat"}, "imputed_cluster"), ({"uncertainty": True}, "imputed_sd")):
        with pytest.raises(ValueError, match=key):
            si.tl.impute(imputed, **options)
    assert fingerprint(imputed) == before


def test_calls_in_several_threads_do_not_change_each_other(tissue):
    def layer(seed):
        return si.tl.impute(tissue, rng=seed, max_steps=30, copy=True).layers["imputed"]

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(layer, range(3))), list(map(layer, range(3))))


def test_the_stored_gene_graph_joins_batches():
    adata = si.datasets.cells(n_cells=900, n_genes=200, n_batches=2, batch_effect=0.5)
    si.tl.impute(adata, batch_key="batch")
    first, second = adata.obsp["gene_connectivities"].nonzero()
    batch, types = (adata.obs[key].to_numpy() for key in ("batch", "cell_type"))
    assert np.mean(batch[first] != batch[second]) > 0.3
    assert np.mean(types[first] == types[second]) > 0.9


def test_a_run_that_loses_to_the_counts_warns(caplog):
    """A model of noise meets bursts in genes that are each too weak to fall back on their own."""
    rng = np.random.default_rng(0)
    noise = AnnData(rng.poisson(0.1, (200, 2000)))
    with caplog.at_level(logging.WARNING, "scimpeller"):
        si.tl.impute(noise, model=(model := si.tl.fit(noise)), copy=True)
        assert not caplog.messages
        si.tl.impute(AnnData(rng.poisson(0.1 * rng.gamma(0.2, 5, (200, 2000)))), model=model)
    assert "worse than the raw counts" in caplog.text
