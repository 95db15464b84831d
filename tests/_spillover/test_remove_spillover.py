import logging

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from scipy import sparse
from scipy.spatial import KDTree

import scimpeller as si
from scimpeller.cli import main

N_TYPES, N_MARKERS, N_GENES = 4, 12, 80
INDUCED, GRADED = np.arange(48, 52), np.arange(52, 56)
RARE_MARKERS = np.arange(56, 60)


def staged(stray=0.2, seed=0, n_dims=2, n_cells=2500):
    """Each molecule goes, with chance `stray`, to one of its cell's six nearest: the nearer, the likelier."""
    rng = np.random.default_rng(seed)
    side = round(n_cells ** (1 / n_dims))
    xy = np.indices([side] * n_dims).reshape(n_dims, -1).T + rng.normal(0, 0.25, (side**n_dims, n_dims))
    kind = rng.integers(N_TYPES, size=len(xy))
    distance, index = (array[:, 1:] for array in KDTree(xy).query(xy, 7))
    rates = np.ones((len(xy), N_GENES))
    rates[:, :48] = 6 * (np.arange(48) // N_MARKERS == kind[:, None])
    touches, rare = (kind == 0) & (kind[index[:, :3]] == 1).any(1), rng.random(len(xy)) < 0.015
    rates[np.ix_(touches, INDUCED)] *= 3
    rates[:, GRADED] *= 0.2 + 4 * xy[:, :1].clip(0) / side
    rates[:, RARE_MARKERS] = 15 * rare[:, None]
    own = rng.poisson(rates * rng.lognormal(0, 0.2, (len(xy), 1)))
    chance = np.exp(-3 * distance)
    chance = np.column_stack([np.full(len(xy), 1 - stray), stray * chance / chance.sum(1, keepdims=True)])
    dealt = rng.multinomial(own, chance[:, None, :])
    seen = dealt[..., 0].copy()
    for rank in range(6):
        np.add.at(seen, index[:, rank], dealt[..., rank + 1])
    obs = pd.DataFrame({"kind": kind.astype(str), "touches": touches, "rare": rare}, index=map(str, range(len(xy))))
    return AnnData(sparse.csr_matrix(seen, dtype=np.float32), obs=obs, obsm={"spatial": 10 * xy})


def foreign_and_own(adata, matrix):
    is_own = np.arange(48) // N_MARKERS == adata.obs["kind"].astype(int).to_numpy()[:, None]
    markers = np.nan_to_num(matrix[:, :48].toarray())
    return markers[~is_own].sum(), markers[is_own].sum()


def assert_cleaned(adata):
    (foreign, own), (left, kept) = foreign_and_own(adata, adata.X), foreign_and_own(adata, adata.layers["own"])
    assert left < 0.15 * foreign
    assert kept > 0.97 * own


@pytest.fixture(scope="module")
def _cleaned():
    return si.pp.remove_spillover(staged(), copy=True)


@pytest.fixture
def cleaned(_cleaned):
    return _cleaned.copy()


def test_foreign_molecules_go_and_own_ones_stay(cleaned):
    assert_cleaned(cleaned)


def test_the_layer_is_counts_within_the_observed_ones(cleaned):
    own = cleaned.layers["own"]
    assert sparse.issparse(own)
    assert (own.data == np.rint(own.data)).all()
    assert own.data.min() > 0
    assert (own > cleaned.X).nnz == 0
    np.testing.assert_allclose(cleaned.obs["own_share"], own.sum(1).A1 / cleaned.X.sum(1).A1, rtol=1e-5)
    np.testing.assert_allclose(cleaned.var["own_share"], own.sum(0).A1 / cleaned.X.sum(0).A1, rtol=1e-5)


def test_induced_genes_gradients_and_rare_cells_survive(cleaned):
    def kept(cells, genes):
        return cleaned.layers["own"][np.asarray(cells)][:, genes].sum() / cleaned.X[np.asarray(cells)][:, genes].sum()

    assert kept(cleaned.obs["touches"], INDUCED) > 0.97
    low_end, high_end = cleaned.obsm["spatial"][:, 0] < 150, cleaned.obsm["spatial"][:, 0] > 350
    assert kept(low_end, GRADED) == pytest.approx(kept(high_end, GRADED), rel=0.1)
    assert kept(cleaned.obs["rare"], RARE_MARKERS) > 0.95


def test_the_fitted_share_falls_with_distance(cleaned):
    share = cleaned.uns["own_spillover"]["falloff"]["share"]
    assert share[0] > 0.05
    assert share[-1] < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_removed_without_spillover(seed, caplog):
    adata = staged(stray=0, seed=seed)
    with caplog.at_level(logging.INFO, "scimpeller"):
        si.pp.remove_spillover(adata)
    assert (adata.layers["own"] != adata.X).nnz == 0
    assert "Nothing was removed" in caplog.text


def test_nothing_is_removed_when_positions_are_shuffled():
    adata = staged()
    adata.obsm["spatial"] = np.random.default_rng(0).permutation(adata.obsm["spatial"])
    si.pp.remove_spillover(adata)
    assert (adata.obs["own_share"] == 1).all()


def test_a_cell_of_nothing_but_foreign_molecules_is_not_emptied():
    adata = staged()
    counts, nearest = adata.X.toarray(), KDTree(adata.obsm["spatial"]).query(adata.obsm["spatial"][:200], [2])[1][:, 0]
    counts[:200] = np.eye(N_GENES)[N_MARKERS * adata.obs["kind"].astype(int).to_numpy()[nearest]]
    adata.X = counts
    si.pp.remove_spillover(adata)
    assert adata.uns["own_spillover"]["evidence"]["found"]
    assert adata.layers["own"].sum(1).min() >= 1


@pytest.mark.parametrize("form", ["dense", "logged", "dask", "other units"])
def test_other_forms_give_the_same(form, cleaned):
    adata = staged()
    if form == "logged":
        sc.pp.normalize_total(adata, target_sum=1e4)
        sc.pp.log1p(adata)
    elif form == "other units":
        adata.obsm["spatial"] = adata.obsm["spatial"] / 1024
    else:
        adata.X = adata.X.toarray() if form == "dense" else da.from_array(adata.X.toarray(), chunks=(700, -1))
    si.pp.remove_spillover(adata)
    assert (adata.layers["own"] != cleaned.layers["own"]).nnz <= 1e-4 * cleaned.X.nnz


def test_sections_in_three_dimensions():
    parts = {name: staged(seed=seed, n_dims=3, n_cells=1700) for seed, name in enumerate("ab")}
    adata = anndata.concat(parts, label="section", index_unique="-")
    si.pp.remove_spillover(adata, library_key="section")
    assert_cleaned(adata)


def test_labels_are_a_start_and_may_be_missing():
    adata = staged()
    adata.obs["label"] = adata.obs["kind"].where(np.arange(adata.n_obs) % 5 > 0)
    si.pp.remove_spillover(adata, labels_key="label")
    assert_cleaned(adata)


def test_gaps_controls_and_cells_without_a_position_are_left_alone():
    adata = staged()
    counts = adata.X.toarray()
    counts[:30, 70], counts[40] = np.nan, 0
    adata.X, adata.obsm["spatial"][50:60] = counts, np.nan
    adata.var["feature_types"] = ["Gene Expression"] * (N_GENES - 1) + ["Negative Control Probe"]
    si.pp.remove_spillover(adata)
    own = adata.layers["own"].toarray()
    assert adata.uns["own_spillover"]["removed"] > 0.03
    np.testing.assert_array_equal(np.isnan(own), np.isnan(counts))
    np.testing.assert_array_equal(own[50:60], counts[50:60])
    np.testing.assert_array_equal(own[:, -1], counts[:, -1])


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (lambda a: a.obsm.update(spatial=np.indices((50, 50)).reshape(2, -1).T), {}, "lattice"),
        (lambda a: a.obsm.clear(), {}, "spatial_key"),
        (lambda a: a.layers.update(own=a.X.copy()), {}, "not a result of ours"),
        (lambda a: a.obs.insert(0, "one", "same"), {"labels_key": "one"}, "2 to 200 cell types"),
        (lambda a: a.obs.insert(0, "part", np.arange(2500) // 25), {"library_key": "part"}, "so many cells"),
    ],
)
def test_bad_input_is_refused_and_left_as_it_was(change, arguments, message):
    adata = staged()
    change(adata)
    before = repr(adata)
    with pytest.raises((ValueError, KeyError), match=message):
        si.pp.remove_spillover(adata, **arguments)
    assert repr(adata) == before


def test_impute_points_here_only_where_there_is_spillover(cleaned, caplog):
    with caplog.at_level(logging.INFO, "scimpeller"):
        si.tl.impute(staged(stray=0), max_steps=20)
        si.tl.impute(cleaned, layer="own", max_steps=20)
        assert "remove_spillover" not in caplog.text
        si.tl.impute(cleaned, max_steps=20)
    assert "remove_spillover" in caplog.text


def test_the_plot_counts_cells_with_both_markers_after_saving_and_normalising(cleaned, tmp_path):
    cleaned.write_h5ad(tmp_path / "cleaned.h5ad")
    adata = anndata.read_h5ad(tmp_path / "cleaned.h5ad")
    pair = adata.uns["own_spillover"]["marker_pairs"][0]
    assert int(pair[0]) // N_MARKERS != int(pair[1]) // N_MARKERS
    sc.pp.normalize_total(adata)
    axes = si.pl.spillover(adata, show=False)
    for ax, matrix in zip(axes, (cleaned[:, pair].X, cleaned[:, pair].layers["own"])):
        assert f" {(matrix.toarray() >= 2).all(1).mean():.1%} " in ax.get_title()


def test_the_command_line_cleans_first(cleaned, tmp_path):
    staged().write_h5ad(tmp_path / "in.h5ad")
    assert main(["impute", str(tmp_path / "in.h5ad"), str(tmp_path / "out.h5ad"), "--remove-spillover"]) == 0
    result = anndata.read_h5ad(tmp_path / "out.h5ad")
    assert (result.layers["own"] != cleaned.layers["own"]).nnz == 0
    np.testing.assert_allclose(result.layers["imputed"].sum(1), cleaned.layers["own"].sum(1).A1, rtol=1e-3)
