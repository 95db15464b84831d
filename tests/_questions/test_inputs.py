"""What the three functions have in common: the input that they take, and what they leave alone."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import fingerprint

import scimpeller as si

TESTS = [si.tl.spatial_genes, si.tl.coexpression]


def logged(adata, path):
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata, {}


def dense_layer(adata, path):
    adata.layers["counts"] = adata.X.toarray()
    sc.pp.scale(adata)
    return adata, {"layer": "counts"}


def in_raw(adata, path):
    adata.raw = adata.copy()
    sc.pp.scale(adata)
    return adata, {"use_raw": True}


def view(adata, path):
    return anndata.concat([adata, adata[:50]], index_unique="-")[:600], {}


def backed(adata, path):
    adata.write_h5ad(path / "data.h5ad")
    return anndata.read_h5ad(path / "data.h5ad", backed="r"), {}


def other_threads(adata, path):
    return adata, {"n_jobs": 3}


@pytest.mark.parametrize("form", [logged, dense_layer, in_raw, view, backed, other_threads])
@pytest.mark.parametrize("function", TESTS)
def test_any_form_of_the_data_gives_the_same_answer(function, form, tissue, tmp_path):
    expected = function(tissue.copy())
    adata, options = form(tissue, tmp_path)
    pd.testing.assert_frame_equal(function(adata, **options), expected, rtol=1e-5)


@pytest.mark.parametrize("function", TESTS)
def test_the_batches_of_a_stored_result_are_used(function, imputed):
    expected = function(imputed, batch_key="domain")
    imputed.uns["imputed"]["params"]["batch_key"] = "domain"
    pd.testing.assert_frame_equal(function(imputed), expected)


def test_genes_and_cells_without_counts_or_position_are_left_out(tissue):
    tissue.X = tissue.X.toarray()
    tissue.X[:, 5] = tissue.X[7] = 0
    tissue.obsm["spatial"][9] = np.nan
    table = si.tl.spatial_genes(tissue)
    assert table.index[table.isna().any(axis=1)].tolist() == ["gene5"]
    assert np.flatnonzero(tissue.var["spatial_q"].isna()).tolist() == [5]


@pytest.mark.parametrize("function", [*TESTS, si.tl.domains])
def test_an_answer_replaces_its_own_kind_and_survives_a_file(function, imputed, tmp_path):
    function(imputed)
    imputed.write_h5ad(tmp_path / "data.h5ad")
    again = anndata.read_h5ad(tmp_path / "data.h5ad")
    assert np.size(getattr(si.pl, function.__name__)(again, show=False))
    function(again)
    assert fingerprint(again) == fingerprint(imputed)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (si.tl.spatial_genes, {"within": "absent"}, "within='absent' is not in adata.obs"),
        (si.tl.spatial_genes, {"within": "pair"}, "300 groups"),
        (si.tl.spatial_genes, {"spatial_key": None}, "no coordinates"),
        (si.tl.spatial_genes, {"layer": "imputed"}, "already imputed"),
        (si.tl.spatial_genes, {"key_added": "mine"}, "not a result of si.tl.spatial_genes"),
        (si.tl.coexpression, {"genes": "gene0"}, "from 2 to 5,000"),
        (si.tl.coexpression, {"genes": ["gene0", "absent"]}, "absent"),
        (si.tl.coexpression, {"within": "pair"}, "300 groups"),
        (si.tl.coexpression, {"key_added": "imputed"}, "not a result of si.tl.coexpression"),
        (si.tl.domains, {"n_domains": 2.5}, "n_domains must be an integer"),
        (si.tl.domains, {"n_domains": 61}, "at most 60"),
        (si.tl.domains, {"n_rings": 0}, "n_rings must be an integer"),
        (si.tl.domains, {"key": "absent"}, "no result under key='absent'"),
        (si.tl.domains, {"spatial_key": "absent"}, "not in adata.obsm"),
        (si.tl.domains, {"key_added": "domain"}, "not a result of si.tl.domains"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(function, options, message, imputed):
    imputed.obs["pair"], imputed.var["mine_q"] = np.arange(600) // 2, 1.0
    before = fingerprint(imputed)
    with pytest.raises((KeyError, ValueError), match=message):
        function(imputed, **options)
    assert fingerprint(imputed) == before
