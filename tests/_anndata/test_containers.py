"""Every container gives what a clean copy gives."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from helpers import assert_same, dense, divergence, fingerprint, optional, shared_path
from scipy import sparse

import scimpeller as si


def untidy(matrix):
    """Unsorted, with duplicate entries, stored zeros and 64-bit indices."""
    entries, rng = matrix.tocoo(), np.random.default_rng(0)
    rows, columns = (
        np.tile(entries.row, 3),
        np.concatenate([entries.col, entries.col, rng.integers(120, size=entries.nnz)]),
    )
    data = np.concatenate([entries.data - 1, np.ones(entries.nnz), np.zeros(entries.nnz)]).astype(np.float32)
    order = np.lexsort([rng.random(len(rows)), rows])
    out = sparse.csr_matrix((data[order], columns[order], 3 * matrix.indptr), shape=matrix.shape)
    out.indices, out.indptr = out.indices.astype(np.int64), out.indptr.astype(np.int64)
    return out


CONTAINERS = {
    "csc": sparse.csc_matrix,
    "csr_array": sparse.csr_array,
    "uint16": lambda x: x.astype(np.uint16),
    "dense_int64": lambda x: x.toarray().astype(np.int64),
    "fortran_float64": lambda x: np.asfortranarray(x.toarray(), dtype=float),
    "untidy": untidy,
    "dask_dense": lambda x: da.from_array(x.toarray(), chunks=(170, 50)),
    "dask_sparse": lambda x: da.from_array(x, chunks=(170, 120), asarray=False),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_matrices(tissue, imputed, name):
    tissue.X = matrix = CONTAINERS[name](tissue.X)
    stored = matrix.data.copy() if sparse.issparse(matrix) else None
    si.tl.impute(tissue)
    assert isinstance(tissue.layers["imputed"], da.Array if "dask" in name else np.ndarray)
    assert_same(dense(tissue.layers["imputed"]), imputed.layers["imputed"])
    if stored is not None:
        np.testing.assert_array_equal(tissue.X.data, stored)


@pytest.mark.parametrize("name", ["csr_array", "csc", "dense_int64"])
def test_backed_files(tissue, imputed, name, tmp_path):
    tissue.X = CONTAINERS[name](tissue.X)
    tissue.write_h5ad(path := tmp_path / "data.h5ad")
    content, backed = path.read_bytes(), anndata.read_h5ad(path, backed="r")
    few = si.tl.impute(backed, genes=["gene9", "gene2"])
    np.testing.assert_array_equal(dense(few.X), dense(tissue.X)[:, [9, 2]])
    for result in (si.tl.impute(backed, copy=True), si.tl.impute(backed) or backed):
        assert_same(dense(result.layers["imputed"]), imputed.layers["imputed"])
    with pytest.raises(ValueError, match="to_memory"):
        si.tl.impute(backed[:100])
    assert backed.file.is_open
    assert path.read_bytes() == content


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_objects_from_read_lazy(tissue, imputed, suffix, tmp_path):
    optional("xarray")
    getattr(tissue, f"write_{suffix}")(path := tmp_path / f"data.{suffix}")
    adata = anndata.experimental.read_lazy(path)
    few = si.tl.impute(adata, genes=["gene9"], library_key="section")
    assert_same(few.layers["imputed"], imputed.layers["imputed"][:, [9]])
    si.tl.impute(adata)
    adata.write_h5ad(tmp_path / "result.h5ad")
    stored = anndata.read_h5ad(tmp_path / "result.h5ad")
    assert_same(stored.layers["imputed"], imputed.layers["imputed"])
    assert list(stored.obs["cell_type"]) == list(tissue.obs["cell_type"])


def test_a_lazy_result_is_saved_under_a_dask_client_and_outlives_it(tissue, imputed, tmp_path):
    distributed = pytest.importorskip("distributed")
    tissue.X = CONTAINERS["dask_dense"](tissue.X)
    with distributed.Client(processes=False, n_workers=1, threads_per_worker=1, dashboard_address=None):
        si.tl.impute(tissue)
        tissue.write_zarr(tmp_path / "result.zarr")
        tissue.write_h5ad(tmp_path / "result.h5ad")
    for result in (tissue, anndata.read_zarr(tmp_path / "result.zarr"), anndata.read_h5ad(tmp_path / "result.h5ad")):
        assert_same(dense(result.layers["imputed"]), imputed.layers["imputed"])


def test_a_view_does_not_reach_its_parent(imputed):
    before, view = (fingerprint(imputed), imputed.uns["imputed"]["scores"].copy()), imputed[:400]
    clean = si.tl.impute(anndata.AnnData(view.X.copy(), obsm={"spatial": view.obsm["spatial"].copy()}), copy=True)
    si.tl.impute(view)
    assert_same(view.layers["imputed"], clean.layers["imputed"])
    assert (fingerprint(imputed), imputed.uns["imputed"]["scores"]) == before


def test_layer_and_repeated_names(tissue, imputed):
    tissue.layers["counts"], tissue.X = tissue.X, None
    tissue.obs_names, tissue.var_names = ["cell"] * 600, ["a", "b"] * 60
    si.tl.impute(tissue, layer="counts")
    assert_same(tissue.layers["imputed"], imputed.layers["imputed"])
    with pytest.raises(ValueError, match="var_names_make_unique"):
        si.tl.impute(tissue, layer="counts", genes=["a"])


def test_raw_after_cutting_and_scaling(tissue, imputed):
    tissue.raw = tissue.copy()
    tissue = tissue[:, 60:10:-1].copy()
    tissue.X = dense(tissue.X) - 2
    si.tl.impute(tissue, use_raw=True)
    np.testing.assert_allclose(tissue.layers["imputed"], imputed.layers["imputed"][:, 60:10:-1], rtol=1e-4)
    assert si.tl.impute(tissue, use_raw=True, genes=["gene100"]).shape == (600, 1)


def test_a_mudata_modality(tissue, imputed):
    mdata = optional("mudata").MuData({"rna": tissue})
    with pytest.raises(TypeError, match="modality"):
        si.tl.impute(mdata)
    si.tl.impute(mdata["rna"])
    assert_same(mdata["rna"].layers["imputed"], imputed.layers["imputed"])


def test_a_spatialdata_table_declares_its_sections():
    spatialdata = optional("spatialdata")
    adata = si.datasets.tissue(n_cells=400, n_genes=60, n_sections=2)
    adata.obs["id"] = np.arange(400)
    table = spatialdata.models.TableModel.parse(adata, region=["s1", "s2"], region_key="section", instance_key="id")
    sdata = spatialdata.SpatialData(tables={"table": table})
    si.tl.impute(sdata["table"], max_steps=10)
    assert sdata["table"].uns["imputed"]["params"]["library_key"] == "section"


@pytest.mark.parametrize("reader", ["scanpy", "squidpy"])
def test_visium_readers(reader, tmp_path):
    read = optional("squidpy").read.visium if reader == "squidpy" else sc.read_visium
    adata = read(shared_path("spaceranger_small"), library_id="brain")
    si.tl.impute(adata)
    assert adata.uns["imputed"]["graphs"]["spatial"] == "built"
    assert np.median(adata.obsp["spatial_connectivities"].sum(1).A1) == 6
    adata.write_h5ad(tmp_path / "result.h5ad")


def test_empty_cells_and_genes_stay_in_place(tissue):
    expected = si.tl.impute(tissue, spatial_key=None, copy=True).layers["imputed"]
    adata = anndata.AnnData(np.insert(np.insert(dense(tissue.X), [0, 300], 0, axis=0), [5, 120], 0, axis=1))
    si.tl.impute(adata)
    assert_same(adata.layers["imputed"], np.insert(np.insert(expected, [0, 300], 0, axis=0), [5, 120], 0, axis=1))


def test_antibodies_and_controls_are_not_mixed_with_genes(tissue, imputed):
    extra = np.random.default_rng(0).poisson(500, (600, 2))
    kinds = ["Antibody Capture", "Negative Control Probe"] + ["Gene Expression"] * 120
    var = pd.DataFrame({"feature_types": kinds}, index=np.arange(122).astype(str))
    adata = anndata.AnnData(np.hstack([extra, dense(tissue.X)]), var=var, obsm=dict(tissue.obsm))
    si.tl.impute(adata)
    assert_same(adata.layers["imputed"], np.hstack([extra, imputed.layers["imputed"]]))


AWKWARD = {
    "identical cells": lambda x: np.tile(x[:1], (200, 1)),
    "some identical cells": lambda x: np.vstack([x[:100], np.tile(x[:1], (100, 1))]),
    "one dominant gene": lambda x: x * np.where(np.arange(120) == 30, 3000, 1),
    "33 genes": lambda x: x[:, :33],
    "30 cells": lambda x: x[:30],
    "one molecule a cell": lambda x: np.eye(120)[np.arange(600) % 97],
}


@pytest.mark.parametrize("method", ["impeller", "gaegat"])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_contents(tissue, name, method):
    adata = anndata.AnnData(AWKWARD[name](dense(tissue.X)))
    si.tl.impute(adata, method=method, max_steps=60, **({"max_rounds": 2} if method == "gaegat" else {}))
    assert np.isfinite(adata.obsm["X_imputed"]).all()
    np.testing.assert_allclose(adata.layers["imputed"].sum(1), adata.X.sum(1), rtol=1e-3)
    if name == "identical cells":
        np.testing.assert_allclose(adata.layers["imputed"], adata.X, rtol=0.05, atol=0.02)


def test_depths_that_differ_a_hundredfold(tissue):
    truth, depth = tissue.layers["truth"], np.tile([0.1, 10], 300)
    tissue.X = np.random.default_rng(0).poisson(truth * depth[:, None])
    si.tl.impute(tissue)
    for cells, ratio in ((depth < 1, 0.3), (depth > 1, 0.7)):
        assert divergence(truth[cells], tissue.layers["imputed"][cells]) < ratio * divergence(
            truth[cells], tissue.X[cells]
        )


@pytest.mark.parametrize("container", [sparse.csr_matrix, dense])
@pytest.mark.parametrize("batch_key", ["panel", None])
def test_joined_panels_get_each_others_genes(container, batch_key):
    whole = si.datasets.cells(n_cells=1200, n_genes=150)
    whole.X = container(whole.X)
    panels = {"a": whole[:600, np.r_[:40, 60:150]], "b": whole[600:, np.r_[:60, 80:150]]}
    adata = anndata.concat(panels, join="outer", fill_value=np.nan, label="panel")[:, whole.var_names].copy()
    si.tl.impute(adata, batch_key=batch_key)
    layer, missing = adata.layers["imputed"], np.isnan(dense(adata.X))
    assert set(adata.uns["imputed"]["predicted_genes"]) == set(whole.var_names[40:80])
    np.testing.assert_allclose((layer * ~missing).sum(1), np.nansum(dense(adata.X), 1), rtol=1e-4)
    truth = whole.layers["truth"][missing]
    assert np.corrcoef(layer[missing], truth)[0, 1] > 0.93
    assert layer[missing].sum() == pytest.approx(truth.sum(), rel=0.05)


def test_scattered_nan_is_predicted_not_taken_for_zero(tissue):
    hidden = np.random.default_rng(0).random(tissue.shape) < 0.1
    tissue.X = np.where(hidden, np.nan, dense(tissue.X))
    si.tl.impute(tissue)
    # About 9% low: among 120 genes, a cell's embedding leans visibly on the very gene that is hidden, and without it
    # misses that gene's peaks. A zero in its place would give next to nothing.
    assert tissue.layers["imputed"][hidden].sum() == pytest.approx(tissue.layers["truth"][hidden].sum(), rel=0.12)


BAD = [
    ({"layer": "nope"}, KeyError, "truth"),
    ({"library_key": "nope"}, KeyError, "section"),
    ({"batch_key": "nope"}, KeyError, "batch_key"),
    ({"spatial_key": "nope"}, KeyError, "spatial_key"),
    ({"genes": ["nope"]}, KeyError, "nope"),
    ({"use_raw": True}, ValueError, "raw is not set"),
    ({"method": "magic"}, ValueError, "impeller"),
    ({"objective": "mse"}, ValueError, "molecules"),
    ({"n_heads": 2}, TypeError, "not a setting"),
    ({"path_length": 1}, ValueError, "path_length"),
    ({"q": 0}, ValueError, "q must"),
    ({"n_jobs": 0}, ValueError, "n_jobs"),
    ({"rng": "a"}, ValueError, "rng"),
    ({"device": "cuda:99"}, ValueError, "device"),
    ({"key_added": "truth"}, ValueError, "not a result"),
    ({"graphs": "spatial", "spatial_key": None}, ValueError, "coordinates"),
]


@pytest.mark.parametrize(("options", "error", "message"), BAD, ids=lambda value: str(value)[:30])
def test_bad_arguments_are_named_before_training(tissue, monkeypatch, options, error, message):
    monkeypatch.setattr("scimpeller.tl._run.impute_by_training", None)
    before = fingerprint(tissue)
    with pytest.raises(error, match=message):
        si.tl.impute(tissue, **options)
    assert fingerprint(tissue) == before


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        (np.zeros((0, 5)), ValueError, "empty"),
        (np.zeros((50, 5)), ValueError, "empty"),
        (np.full((50, 5), np.inf), ValueError, "infinite"),
        (np.full((50, 5), np.nan), ValueError, "normalize_total"),
        (sparse.csr_matrix((400_000, 400_000)), MemoryError, r"640.0 GB.*genes=.*lazy=True"),
    ],
)
def test_unusable_matrices(values, error, message):
    with pytest.raises(error, match=message):
        si.tl.impute(anndata.AnnData(values))
