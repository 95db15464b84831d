import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import dense, fingerprint

import scimpeller as si

HOSTILE = r"$\bad{$ & <b>"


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
