from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scanpy as sc
from helpers import dense, fingerprint

import scimpeller as si

HOSTILE = r"$\bad{$ & <b>"


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_compare_draws_both_on_one_scale(imputed):
    before = fingerprint(imputed)
    observed, estimate = (
        ax.collections[0] for ax in si.pl.compare(imputed, genes=["gene40", "gene2"], show=False)[:, 1]
    )
    np.testing.assert_array_equal(observed.get_array(), dense(imputed.X)[:, 2])
    np.testing.assert_array_equal(estimate.get_array(), imputed.layers["imputed"][:, 2])
    assert observed.get_clim() == estimate.get_clim()
    assert fingerprint(imputed) == before


def test_compare_by_section_on_the_callers_axes(imputed):
    imputed.obs["half"] = np.arange(600) < 200
    axes = plt.subplots(4)[1]
    si.pl.compare(imputed, genes="gene2", library_key="half", ax=axes, show=False)
    assert [len(ax.collections[0].get_offsets()) for ax in axes] == [200, 200, 400, 400]


def test_many_cells_become_pixels(imputed, monkeypatch):
    monkeypatch.setattr("scimpeller.pl._canvas._MAX_POINTS", 100)
    image = si.pl.compare(imputed, genes="gene40", show=False)[1, 0].images[0].get_array()
    assert image.mean() == pytest.approx(imputed.layers["imputed"][:, 40].mean(), rel=0.1)


def test_dotplot_takes_size_from_counts_and_colour_from_the_layer(imputed):
    dots = si.pl.dotplot(imputed, genes={"m": ["gene0"]}, groupby="cell_type", show=False)["mainplot_ax"].collections[0]
    groups = imputed.obs["cell_type"].cat.codes.to_numpy()
    detected = np.bincount(groups, dense(imputed.X)[:, 0] > 0) / np.bincount(groups)
    assert np.corrcoef(dots.get_sizes() ** (1 / 1.5), detected)[0, 1] > 0.99


def test_paths_follow_edges(imputed):
    xy, graph = imputed.obsm["spatial"], imputed.obsp["spatial_connectivities"]
    for line in si.pl.paths(imputed, cell=17, show=False).lines:
        cells = np.linalg.norm(line.get_xydata()[:, None] - xy, axis=2).argmin(1)
        assert cells[0] == 17
        assert graph[cells[:-1], cells[1:]].all()


def test_users_text_stays_text(imputed):
    imputed.var_names = [HOSTILE, *imputed.var_names[1:]]
    imputed.obs[2 * HOSTILE] = imputed.obs["domain"].cat.rename_categories(lambda name: HOSTILE + name)
    table = si.tl.evaluate(imputed, methods={HOSTILE: "raw"})
    for axes in (
        si.pl.compare(imputed, genes=HOSTILE, show=False),
        si.pl.report(imputed, groupby=2 * HOSTILE, show=False),
        si.pl.evaluation(table, show=False),
        [si.pl.dotplot(imputed, genes=HOSTILE, groupby=2 * HOSTILE, show=False)["mainplot_ax"]],
    ):
        figure = np.ravel(axes)[0].figure
        figure.canvas.draw()
        assert any(HOSTILE in text.get_text() for text in figure.findobj(plt.Text))


def test_plots_say_what_is_missing(tissue):
    for plot, options in (
        (si.pl.report, {}),
        (si.pl.cell_graph, {}),
        (si.pl.paths, {"cell": 0}),
        (si.pl.compare, {"genes": "gene0"}),
    ):
        with pytest.raises(KeyError, match="Run si"):
            plot(tissue, **options)


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_compare_states_molecules_and_marks_weak_genes(imputed):
    strong, flat = imputed.var["imputed_gain"].idxmax(), imputed.var_names[~imputed.var["imputed_signal"]][0]
    weak = imputed.var_names[imputed.var["imputed_signal"]].difference([strong])[0]
    imputed.var.loc[weak, "imputed_gain"] = -0.1
    axes = si.pl.compare(imputed, genes=[strong, weak, flat], show=False)
    supports = ["well supported", "weak support", "left flat"]
    for top, gene, support in zip(axes[0], [strong, weak, flat], supports):
        assert texts(top) == [f"{imputed[:, gene].X.sum():,.0f} molecules, {support}"]
    assert [texts(ax) for ax in axes[1]] == [[], ["Weak support"], ["Left flat"]]


def test_the_observed_row_is_not_saturated(imputed):
    for gene, ax in zip(imputed.var_names[:8], si.pl.compare(imputed, genes=imputed.var_names[:8], show=False)[0]):
        counts = imputed[:, gene].X.data
        assert np.mean(counts > ax.collections[0].get_clim()[1]) < 0.05


@pytest.mark.parametrize("max_points", [100, 40_000])
def test_rare_positive_cells_are_drawn_on_top(tissue, monkeypatch, max_points):
    monkeypatch.setattr("scimpeller.pl._canvas._MAX_POINTS", max_points)
    tissue.X = dense(tissue.X)
    tissue.X[:, 0] = np.isin(np.arange(600), [5, 300])
    si.tl.impute(tissue, max_steps=5)
    top = si.pl.compare(tissue, genes="gene0", show=False)[0, 0].collections[-1]
    np.testing.assert_array_equal(top.get_offsets(), tissue.obsm["spatial"][[5, 300]])


@pytest.mark.parametrize("later", ["logged", "normalised", "scaled_with_raw", "scaled_with_a_layer"])
def test_observed_values_are_those_of_the_run(imputed, later):
    counts = dense(imputed.X).copy()
    imputed.layers["counts" if later == "scaled_with_a_layer" else "other"] = counts * (later == "scaled_with_a_layer")
    if later != "logged":
        sc.pp.normalize_total(imputed)
    sc.pp.log1p(imputed)
    if later == "scaled_with_raw":
        imputed.raw = imputed.copy()
    if later.startswith("scaled"):
        imputed.X = dense(imputed.X)
        sc.pp.scale(imputed)
    drawn = si.pl.compare(imputed[::2], genes="gene2", show=False)[0, 0].collections[0].get_array()
    np.testing.assert_allclose(drawn, counts[::2, 2], rtol=1e-4)


def test_scaled_values_are_never_drawn_as_observed(imputed):
    imputed.X = dense(imputed.X).astype(np.float32)
    sc.pp.scale(imputed)
    with pytest.raises(ValueError, match="no longer holds the values"):
        si.pl.compare(imputed, genes="gene2", show=False)


def test_gene_symbols_and_save(imputed, tmp_path):
    imputed.var["symbol"] = ["twice", "twice", *imputed.var_names[2:].str.upper()]
    axes = si.pl.compare(imputed, genes="GENE2", gene_symbols="symbol", show=False, save=tmp_path / "genes.png")
    assert axes[0, 0].get_title() == "GENE2"
    np.testing.assert_array_equal(axes[1, 0].collections[0].get_array(), imputed.layers["imputed"][:, 2])
    assert (tmp_path / "genes.png").read_bytes().startswith(b"\x89PNG")
    options = {"groupby": "cell_type", "gene_symbols": "symbol", "show": False}
    si.pl.dotplot(imputed, genes=["GENE2"], save=tmp_path / "dots.pdf", **options)
    assert (tmp_path / "dots.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(ValueError, match="gene0"):
        si.pl.dotplot(imputed, genes=["twice"], **options)
    with pytest.raises(ValueError, match=r"\.png"):
        si.pl.report(imputed, save=True)


def test_the_report_leads_with_the_verdict(imputed):
    heading = si.pl.report(imputed, show=False)[0, 0].figure.get_suptitle()
    assert "times deeper" in heading.splitlines()[0]
    assert f"{imputed.var['imputed_supported'].sum()} genes are well supported" in heading


def test_a_result_of_the_first_release_is_drawn():
    adata = anndata.read_h5ad(Path(__file__).parents[1] / "fixtures" / "result_v1.h5ad")
    axes = si.pl.compare(adata, genes=adata.var_names[:1], show=False)
    np.testing.assert_array_equal(axes[0, 0].collections[0].get_array(), dense(adata.X)[:, 0])
    assert texts(axes[0, 0])[0].startswith("about")
    assert "not measured for this stored result" in si.pl.report(adata, show=False)[0, 0].figure.get_suptitle()
