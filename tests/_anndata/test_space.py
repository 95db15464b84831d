import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, real

import scimpeller as si


@pytest.fixture
def sections():
    return si.datasets.tissue(n_cells=1800, n_genes=60, n_sections=2)


def crossing_edges(adata, key):
    first, second = adata.obsp["spatial_connectivities"].nonzero()
    return (adata.obs[key].to_numpy()[first] != adata.obs[key].to_numpy()[second]).sum()


@pytest.mark.parametrize("form", ["frame", "flat_3d", "other_units"])
def test_forms_of_the_same_coordinates(tissue, imputed, form):
    xy = tissue.obsm["spatial"]
    tissue.obsm["spatial"] = {
        "frame": pd.DataFrame(xy, index=tissue.obs_names, columns=["x", "y"]),
        "flat_3d": np.column_stack([xy, np.ones(600)]),
        "other_units": xy * 64 + 1e4,
    }[form]
    np.testing.assert_array_equal(si.tl.impute(tissue, copy=True).layers["imputed"], imputed.layers["imputed"])


def test_integer_repeated_and_missing_coordinates(tissue):
    xy = tissue.obsm["spatial"].astype(np.uint16)
    xy[:12] = xy[300]
    as_integers = si.pp.spatial_graph(anndata.AnnData(tissue.X, obsm={"spatial": xy}), copy=True)
    tissue.obsm["spatial"] = xy.astype(float)
    assert (
        si.pp.spatial_graph(tissue, copy=True).obsp["spatial_distances"] != as_integers.obsp["spatial_distances"]
    ).nnz == 0
    tissue.obsm["spatial"][50:60] = np.nan
    si.tl.impute(tissue, max_steps=20)
    graph = tissue.obsp["spatial_connectivities"]
    assert (graph[50:60].nnz, graph.diagonal().sum()) == (0, 0)
    assert np.isfinite(tissue.layers["imputed"]).all()


def test_overlapping_sections_stop_the_run(sections):
    sections.obs = sections.obs.rename(columns={"section": "mouse"})
    with pytest.raises(ValueError, match="library_key='mouse'"):
        si.tl.impute(sections[np.random.default_rng(0).permutation(1800)].copy())
    sections.obsm["spatial"][900:] = sections.obsm["spatial"][:900]
    with pytest.raises(ValueError, match="library_key='mouse'"):
        si.pp.spatial_graph(sections)
    sections.obs = sections.obs[[]]
    with pytest.raises(ValueError, match="Add a column"):
        si.tl.impute(sections)


def test_sections_declared_by_their_images_are_found(sections):
    sections.uns["spatial"] = {"s1": {}, "s2": {}}
    si.pp.spatial_graph(sections)
    assert crossing_edges(sections, "section") == 0


def test_unused_categories_and_a_three_cell_library(sections):
    sections.obs["section"] = sections.obs["section"].cat.add_categories(["tiny", "unused"])
    sections.obs.loc[sections.obs_names[:3], "section"] = "tiny"
    si.tl.impute(sections, library_key="section", max_steps=20)
    assert crossing_edges(sections, "section") == 0
    np.testing.assert_allclose(sections.layers["imputed"].sum(1), sections.X.sum(1).A1, rtol=1e-4)


def test_a_stored_graph_is_used_and_kept(tissue, imputed):
    si.pp.spatial_graph(tissue, radius=25)
    graph = tissue.obsp["spatial_connectivities"]
    si.tl.impute(tissue)
    assert tissue.obsp["spatial_connectivities"] is graph
    assert not np.allclose(tissue.layers["imputed"], imputed.layers["imputed"], rtol=1e-3)


def test_a_stored_graph_that_joins_sections_is_refused(sections):
    sections.obs["all"] = "one"
    si.pp.spatial_graph(sections, library_key="all")
    with pytest.raises(ValueError, match="joins sections"):
        si.tl.impute(sections, library_key="section")


def test_a_stored_graph_that_no_longer_fits_is_refused(tissue):
    si.pp.spatial_graph(tissue)
    tissue.obsm["spatial"] = np.random.default_rng(0).permutation(tissue.obsm["spatial"])
    with pytest.raises(ValueError, match="no longer fits"):
        si.tl.impute(tissue)


def test_a_stored_gene_graph_gives_its_settings_or_marks_the_scores(tissue):
    si.pp.gene_graph(tissue, n_neighbors=7, prune=True)
    record = si.tl.impute(tissue, max_steps=10, copy=True).uns["imputed"]
    assert (record["params"]["gene_graph"]["n_neighbors"], record["scores"]["optimistic"]) == (7, False)
    si.pp.gene_graph(tissue, use_rep="spatial")
    assert si.tl.impute(tissue, max_steps=10, copy=True).uns["imputed"]["scores"]["optimistic"]


@pytest.mark.parametrize("name", sorted(path.stem for path in SHARED.glob("data/spatial/*.h5ad")))
def test_no_real_single_section_is_taken_for_several(name):
    adata = real(name)
    for _, rows in adata.obs.groupby(adata.obs.get("section", np.zeros(adata.n_obs)), observed=True):
        assert si.pp.spatial_graph(adata[rows.index], copy=True).obsp["spatial_connectivities"].nnz > 4 * len(rows)


def test_real_joined_sections_are_caught():
    joined = anndata.concat([real("dlpfc_151673"), real("dlpfc_151674")], index_unique="-")
    series = real("slideseq_ovary_series")
    series.obs = series.obs.rename(columns={"section": "hour"})
    for adata, cure in ((joined, "Add a column"), (series, "'hour'"), (real("starmap_mpfc"), "'section'")):
        with pytest.raises(ValueError, match=cure):
            si.pp.spatial_graph(adata)


def test_positions_under_the_name_that_scvi_tools_uses(tissue, imputed):
    tissue.obsm["X_spatial"] = tissue.obsm.pop("spatial")
    si.tl.impute(tissue)
    np.testing.assert_array_equal(tissue.layers["imputed"], imputed.layers["imputed"])
    assert "spatial_connectivities" in tissue.obsp


@pytest.mark.parametrize("prefix", ["spatial", "tissue"])
def test_positions_behind_a_stored_graph_are_found(tissue, prefix):
    si.pp.spatial_graph(tissue, radius=25)
    expected = si.tl.impute(tissue, max_steps=20, copy=True).layers["imputed"]
    tissue.obsm = {"X_umap": np.random.default_rng(0).random((600, 2)), "centres": tissue.obsm["spatial"]}
    tissue.obsp = {key.replace("spatial", prefix): graph for key, graph in tissue.obsp.items()}
    tissue.uns[f"{prefix}_neighbors"] = {"params": {"coord_type": "generic"}}
    si.tl.impute(tissue, max_steps=20)
    assert tissue.uns["imputed"]["params"]["spatial_key"] == "centres"
    np.testing.assert_array_equal(tissue.layers["imputed"], expected)
