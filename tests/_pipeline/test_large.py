"""Lazy output, dask clusters, and data beyond the training sample."""

import subprocess
import sys
import textwrap
import time

import dask.array as da
import numpy as np
import pytest
import scanpy as sc
from helpers import assert_same, divergence, shares

import scimpeller as si
from scimpeller._anndata.reading import read
from scimpeller._anndata.values import locate
from scimpeller._encoders.impeller.settings import Impeller
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.sample import choose_cells
from scimpeller._gene_model.expression import Expression
from scimpeller._pipeline.impute import Wanted, impute_by_training
from scimpeller._runtime.devices import CPU
from scimpeller._runtime.workers import spans


def test_a_lazy_layer_computes_only_what_is_asked(monkeypatch):
    adata = si.datasets.tissue(n_cells=300, n_genes=400)
    eager = si.tl.impute(adata, uncertainty=True, copy=True)
    si.tl.impute(adata, uncertainty=True, lazy=True)
    asked, predict = [], Expression.of_genes
    monkeypatch.setattr(
        Expression, "of_genes", lambda self, counts, genes: asked.extend(genes) or predict(self, counts, genes)
    )
    assert_same(adata.layers["imputed"][:, 200:205].compute(), eager.layers["imputed"][:, 200:205])
    assert len(asked) <= 64
    assert_same(adata.layers["imputed_sd"].compute(), eager.layers["imputed_sd"])


def test_any_genes_are_predicted_as_in_the_whole(tissue):
    data = read(tissue, locate(tissue, None, False), "spatial").data
    predict = impute_by_training(
        data, Impeller(max_steps=30), GeneGraph(), "molecules", 0, CPU, Wanted()
    ).expression.of_genes
    everything, genes = np.arange(120), np.array([3, 77, 119])
    whole = predict(data.counts.columns(everything), everything)[0]
    assert_same(predict(data.counts.columns(genes), genes)[0], whole[:, genes])


def test_cells_outside_the_sample_are_imputed_as_well(monkeypatch):
    monkeypatch.setattr("scimpeller._pipeline.fit.choose_cells", lambda data, seed: choose_cells(data, seed, 3000))
    adata = si.datasets.tissue(n_cells=18_000, n_genes=100, spillover=0)
    si.tl.impute(adata, max_steps=300)
    assert adata.uns["imputed"]["n_training_cells"] <= 3001
    assert divergence(adata.layers["truth"], adata.layers["imputed"]) < 0.2 * divergence(adata.layers["truth"], adata.X)
    assert_same(shares(adata.layers["imputed"]).sum(1), 1)


@pytest.mark.parametrize(("function", "layer"), [(si.pp.split_counts, "train"), (si.pp.ltmg, "ltmg")])
def test_sparse_layers_do_not_depend_on_blocks_or_empty_cells(tissue, monkeypatch, function, layer):
    expected = function(tissue, copy=True).layers[layer].toarray()
    monkeypatch.setattr("scimpeller._anndata.containers.cell_blocks", lambda shape: spans(shape[0], 100))

    def with_empty(values):
        return np.insert(np.insert(values, [0, 99, *[198] * 100, 600], 0, axis=0), [0, 50], 0, axis=1)

    found = function(sc.AnnData(with_empty(tissue.X.toarray())), copy=True).layers[layer]
    np.testing.assert_array_equal(found.toarray(), with_empty(expected))
    assert found.nnz == np.count_nonzero(expected)


def test_a_cluster_gives_the_same_result_when_a_worker_dies(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("scimpeller._anndata.containers.cell_blocks", lambda shape: spans(shape[0], 250))
    adata = si.datasets.tissue(n_cells=900, n_genes=150)
    adata.X[7] = 0
    sc.pp.normalize_total(adata)
    expected = si.tl.impute(adata, max_steps=30, copy=True).layers["imputed"]
    adata.X = da.from_array(adata.X, chunks=(200, 150), asarray=False)
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, distributed.Client(cluster) as client:
        predict, killed = sys.modules["scimpeller._pipeline.impute"].predict, []

        def kill_a_worker_first(*arguments):
            address = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(address)
            next(
                nanny for nanny in cluster.workers.values() if nanny.worker_address == address
            ).process.process._process.kill()
            time.sleep(1)
            return predict(*arguments)

        monkeypatch.setattr("scimpeller._pipeline.impute.predict", kill_a_worker_first)
        si.tl.impute(adata, max_steps=30)
        assert_same(adata.layers["imputed"].compute(), expected)
        assert killed[0] not in client.scheduler_info()["workers"]


def test_in_a_forked_worker_with_nowhere_to_cache(tmp_path):
    """Without a cache locator numba behaves as in a read-only install, which root cannot otherwise get."""
    script = """
        import multiprocessing
        import numba.core.caching
        numba.core.caching.CacheImpl._locator_classes = []
        import scimpeller as si

        def bits(seed):
            adata = si.datasets.tissue(n_cells=300, n_genes=60)
            si.tl.impute(adata, rng=seed)
            return adata.uns["imputed"]["scores"]["bits"]

        here = bits(0)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply(bits, [0]) == here
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], check=True, timeout=300, cwd=tmp_path)
