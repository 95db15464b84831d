import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import dense, fingerprint
from matplotlib.colors import to_rgba_array

import scimpeller as si

HOSTILE = r"$\bad{$ & <b>"


def test_spatial_genes_draws_the_local_share_of_the_top_genes(imputed):
    top = si.tl.spatial_genes(imputed).index[:2]
    before = fingerprint(imputed)
    axes = si.pl.spatial_genes(imputed, n_genes=2, show=False)
    around, counts = imputed.obsp["spatial_connectivities"].toarray() + np.eye(600), dense(imputed.X)
    gene, depth = dense(imputed[:, top[1]].X)[:, 0], counts.sum(1)
    expected = (around @ gene) / (around @ depth) / (gene.sum() / depth.sum())
    np.testing.assert_allclose(axes[0, 1].collections[0].get_array(), expected, rtol=1e-4)
    assert [ax.get_title().split("\n")[0] for ax in axes[0]] == list(top)
    assert fingerprint(imputed) == before


def test_a_gene_without_counts_is_drawn_as_not_tested(tissue):
    tissue.X = dense(tissue.X) * (np.arange(120) != 3)
    si.tl.spatial_genes(tissue)
    assert "not tested" in si.pl.spatial_genes(tissue, genes="gene3", show=False)[0, 0].get_title()


def test_coexpression_draws_the_stored_pairs(tissue):
    si.tl.coexpression(tissue, genes=tissue.var_names[:30])
    record, chosen = tissue.uns["coexpression"], np.ix_([6, 20, 0], [6, 20, 0])
    ax = si.pl.coexpression(tissue, genes=["gene6", "gene20", "gene0"], show=False)
    np.testing.assert_array_equal(ax.images[0].get_array(), record["correlation"][chosen])
    assert len(ax.collections[0].get_offsets()) == (record["q"][chosen] <= 0.05).sum() > 0
    order = [label.get_text() for label in si.pl.coexpression(tissue, show=False).get_yticklabels()]
    assert abs(order.index("gene0") - order.index("gene6")) == 1  # the two markers of one type
    with pytest.raises(KeyError, match="not in the result"):
        si.pl.coexpression(tissue, genes=["gene0", "gene99"])


def test_domains_are_drawn_by_section_in_the_users_colours(imputed):
    si.tl.domains(imputed, n_domains=3)
    imputed.obs["half"] = np.arange(600) < 200
    imputed.uns["spatial_domain"]["params"]["library_key"] = "half"
    imputed.uns["spatial_domain_colors"] = ["red", "green", "blue"]
    left, right = (ax.collections[0] for ax in si.pl.domains(imputed, show=False)[1])
    colours = to_rgba_array(["red", "green", "blue"])[imputed.obs["spatial_domain"].cat.codes]
    np.testing.assert_array_equal(left.get_facecolors(), colours[200:])
    np.testing.assert_array_equal(right.get_array(), imputed.obs["spatial_domain_probability"][200:])


def test_users_text_stays_text_and_pictures_are_saved(imputed, tmp_path):
    imputed.var["symbol"] = [HOSTILE, *imputed.var_names[1:]]
    si.tl.spatial_genes(imputed)
    si.tl.coexpression(imputed, genes=imputed.var_names[:3])
    si.tl.domains(imputed, n_domains=2)
    imputed.obs["spatial_domain"] = imputed.obs["spatial_domain"].cat.rename_categories([HOSTILE, "other"])
    named = {"genes": [HOSTILE], "gene_symbols": "symbol"}
    for plot, options in ((si.pl.spatial_genes, named), (si.pl.coexpression, named), (si.pl.domains, {})):
        path = tmp_path / f"{plot.__name__}.png"
        figure = np.ravel(plot(imputed, show=False, save=path, **options))[0].figure
        assert any(HOSTILE in text.get_text() for text in figure.findobj(plt.Text))
        assert path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("plot", [si.pl.spatial_genes, si.pl.coexpression, si.pl.domains])
def test_plots_name_the_function_to_run_first(plot, tissue):
    with pytest.raises(KeyError, match=f"Run si.tl.{plot.__name__}"):
        plot(tissue)
