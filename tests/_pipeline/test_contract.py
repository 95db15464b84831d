"""What both methods promise."""

import logging
import random
from functools import cache

import anndata
import numpy as np
import pytest
import scanpy as sc
import torch
from helpers import dense, divergence, fingerprint, shares, variation
from scipy import sparse
from threadpoolctl import threadpool_info

import scimpeller as si

pytestmark = pytest.mark.parametrize("method", ["impeller", "gaegat"])


def quick(adata, method, **options):
    return si.tl.impute(adata, method=method, **({"max_rounds": 2} if method == "gaegat" else {}), **options)


def simulated():
    return si.datasets.tissue(n_cells=600, n_genes=120, depth=400, n_sections=2)


@cache
def result(method):
    return quick(simulated(), method, library_key="section", uncertainty=True, copy=True)


def test_layer(method):
    adata = result(method)
    layer = adata.layers["imputed"]
    assert layer.dtype == np.float32
    assert layer.min() >= 0
    np.testing.assert_allclose(layer.sum(1), dense(adata.X).sum(1), rtol=1e-4)
    np.testing.assert_array_equal(dense(adata.X), dense(simulated().X))
    assert divergence(adata.layers["truth"], layer) < 0.3 * divergence(adata.layers["truth"], adata.X)


def test_flat_genes_keep_one_share_in_each_batch(method):
    adata = result(method)
    flat = ~adata.var["imputed_signal"].to_numpy()
    assert flat[adata.var["flat"]].mean() > 0.8
    for section in ("s1", "s2"):
        assert variation(adata.layers["imputed"][adata.obs["section"] == section])[flat].max() < 1e-4


def test_scores_match_fresh_molecules(method):
    adata = result(method)
    fresh = np.random.default_rng(1).poisson(adata.layers["truth"])
    gain = (fresh * np.log2(shares(adata.layers["imputed"]) / shares(adata.X.sum(0)))).sum() / fresh.sum()
    assert adata.uns["imputed"]["scores"]["bits"] == pytest.approx(gain, rel=0.15)
    for table in (adata.obs, adata.var):
        mean = np.average(table["imputed_gain"], weights=table["imputed_held_out"])
        assert mean == pytest.approx(adata.uns["imputed"]["scores"]["bits"], rel=0.03)


def test_same_seed_same_result_and_global_state_kept(method):
    def state():
        pools = [(pool["filepath"], pool["num_threads"]) for pool in threadpool_info()]
        legacy = np.random.get_state()[1].tobytes()  # noqa: NPY002
        return random.getstate(), legacy, torch.get_rng_state().tolist(), torch.get_num_threads(), pools

    expected, before = result(method).layers["imputed"], state()
    with torch.no_grad():
        again = quick(simulated(), method, library_key="section", copy=True)
    assert state() == before
    np.testing.assert_array_equal(again.layers["imputed"], expected)


def test_genes_gives_the_same_columns_and_writes_nothing(method):
    adata, genes = simulated(), ["gene70", "gene3", "gene119"]
    before = fingerprint(adata)
    few = quick(adata, method, library_key="section", genes=genes)
    assert fingerprint(adata) == before
    assert few.var_names.tolist() == genes
    np.testing.assert_allclose(few.layers["imputed"], result(method)[:, genes].layers["imputed"], rtol=1e-4)


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_results_survive_storage(method, suffix, tmp_path):
    adata, path = result(method).copy(), tmp_path / f"result.{suffix}"
    getattr(adata, f"write_{suffix}")(path)
    back = getattr(anndata, f"read_{suffix}")(path)
    assert fingerprint(back) == fingerprint(adata)
    assert back.uns["imputed"]["scores"] == adata.uns["imputed"]["scores"]
    np.testing.assert_array_equal(back.layers["imputed_sd"], adata.layers["imputed_sd"])


def test_a_second_call_replaces_the_first(method):
    adata = result(method).copy()
    si.tl.impute(adata, library_key="section", objective="published", max_steps=5)
    assert not [key for slot in (adata.obs, adata.var, adata.obsp) for key in slot if key.startswith("imputed")]
    assert ("imputed_sd" in adata.layers, "X_imputed_graph" in adata.obsm) == (False, False)


def test_key_added_and_the_summary(method, tissue, caplog):
    sc.pp.normalize_total(tissue)
    with caplog.at_level(logging.INFO, "scimpeller"):
        quick(tissue, method, key_added="other", max_steps=20)
    assert not [key for keys in fingerprint(tissue)[0].values() for key in keys if "imputed" in key]
    (line,), scores = caplog.messages, tissue.uns["other"]["scores"]
    for part in (
        "normalised counts",
        f"{scores['bits']:.3f}",
        f"{scores['raw_bits']:.3f}",
        f"{scores['n_flat']} of 120",
    ):
        assert part in line


def test_an_interruption_leaves_the_object_as_it_was(method, tissue, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    before = fingerprint(tissue)
    monkeypatch.setattr("scimpeller.tl._run.make_layers", interrupt)
    with pytest.raises(KeyboardInterrupt):
        quick(tissue, method, max_steps=5)
    assert fingerprint(tissue) == before


@pytest.mark.parametrize("objective", ["molecules", "published"])
def test_data_without_counts(method, objective):
    adata = si.datasets.cells(n_cells=400, n_genes=150, depth=400)
    lengths = np.random.default_rng(0).uniform(0.5, 3, 150)
    adata.X, truth = 1e6 * shares(dense(adata.X) / lengths), shares(adata.layers["truth"] / lengths)
    quick(adata, method, objective=objective, max_steps=150)
    assert adata.uns["imputed"]["input"]["held_out"] == "entries"
    assert divergence(truth, adata.layers["imputed"]) < (0.5 if objective == "molecules" else 2) * divergence(
        truth, adata.X
    )


@pytest.mark.parametrize("seed", range(6))
def test_properties_over_shapes_sparsity_and_containers(method, seed):
    rng = np.random.default_rng(seed)
    n_cells, n_genes = rng.integers(30, 200), rng.integers(8, 90)
    counts = rng.poisson(10 ** rng.uniform(-1, 1.5) * rng.gamma(0.7, size=n_genes) * rng.lognormal(0, 1, (n_cells, 1)))
    container = [sparse.csr_matrix, sparse.csc_array, np.asfortranarray][seed % 3]
    adata = anndata.AnnData(container(counts), obsm={"spatial": rng.random((n_cells, 2 + seed % 2))})
    quick(adata, method, max_steps=30, uncertainty=True)
    for values in (adata.layers["imputed"], adata.layers["imputed_sd"], np.abs(adata.obsm["X_imputed"])):
        assert np.isfinite(values).all()
        assert values.min() >= 0
    np.testing.assert_allclose(adata.layers["imputed"].sum(1), counts.sum(1), rtol=1e-3)
    np.testing.assert_array_equal(dense(adata.X), counts)
