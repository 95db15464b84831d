"""Real scanpy and squidpy calls before and after ours."""

import numpy as np
import pytest
import scanpy as sc
from helpers import optional
from sklearn.metrics import adjusted_rand_score

import scimpeller as si

LEIDEN = {"flavor": "igraph", "n_iterations": 2, "resolution": 0.2}


@pytest.fixture
def sq():
    return optional("squidpy")


def test_in_a_scanpy_pipeline(tissue):
    sc.pp.normalize_total(tissue)
    sc.pp.log1p(tissue)
    tissue.raw = tissue.copy()
    si.tl.impute(tissue)
    sc.pp.neighbors(tissue, use_rep="X_imputed")
    for neighbors_key in (None, "gene_neighbors"):
        sc.tl.leiden(tissue, neighbors_key=neighbors_key, **LEIDEN)
        assert adjusted_rand_score(tissue.obs["cell_type"], tissue.obs["leiden"]) > 0.6
    sc.tl.umap(tissue, neighbors_key="gene_neighbors", maxiter=20)
    drawn = sc.pl.umap(tissue, color="gene30", layer="imputed", sort_order=False, show=False).collections[0]
    np.testing.assert_array_equal(drawn.get_array(), tissue.layers["imputed"][:, 30])
    assert sc.pl.violin(tissue, "gene30", groupby="leiden", layer="imputed", use_raw=False, show=False).collections


def test_our_graph_and_layer_in_squidpy(sq, imputed):
    imputed.raw = imputed.copy()
    table = sq.gr.spatial_autocorr(imputed, layer="imputed", copy=True)
    assert table["I"][imputed.var["flat"]].median() < 0.1 < table["I"].max()
    ax = sq.pl.spatial_scatter(imputed, color="gene30", layer="imputed", shape=None, return_ax=True)
    np.testing.assert_array_equal(np.sort(ax.collections[0].get_array()), np.sort(imputed.layers["imputed"][:, 30]))


@pytest.mark.parametrize("options", [{"n_neighs": 6}, {"delaunay": True}])
def test_squidpys_graph_in_ours(sq, options):
    adata = si.datasets.tissue(n_cells=800, n_genes=60, n_sections=2)
    sq.gr.spatial_neighbors(adata, library_key="section", coord_type="generic", **options)
    graph = adata.obsp["spatial_connectivities"]
    si.tl.impute(adata, library_key="section", max_steps=10)
    assert adata.obsp["spatial_connectivities"] is graph
    assert adata.uns["imputed"]["graphs"]["spatial"] == "stored"
