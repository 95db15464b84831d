"""Maps of the genes that vary in space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.colors import Normalize

from scimpeller._anndata import keys
from scimpeller._anndata.answers import read_answer
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.reading import Reading, read
from scimpeller._anndata.results import output_columns
from scimpeller._anndata.stored import gene_labels, gene_names
from scimpeller._anndata.values import locate
from scimpeller._graphs.adjacency import smooth
from scimpeller._questions.p_values import CALLED
from scimpeller._runtime.checks import check_integer
from scimpeller.pl._canvas import Save, bare, draw_values, finish, grid, observed_top, positions
from scimpeller.pl._sections import map_size, sections


def spatial_genes(
    adata: AnnData,
    *,
    genes: str | Sequence[str] | None = None,
    n_genes: int = 4,
    gene_symbols: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    key: str = "spatial",
    cmap: str = "viridis",
    size: float | None = None,
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw the clearest spatial genes, with their effects and q-values.

    A map shows the gene's share of the molecules in each cell and its neighbours, over its share in the whole tissue.
    So it shows the counts that were tested, without their depth.

    Reads the result of :func:`scimpeller.tl.spatial_genes`, and the counts. Writes nothing.

    Parameters
    ----------
    genes
        By default the first ``n_genes`` of the ranking.
    gene_symbols
        A column of ``var``, such as one of symbols, by which genes are named instead of ``var_names``.
    layer, use_raw
        Where the counts are, if they have moved since the test.
    key
        The test's ``key_added``.
    ax
        Axes to draw on: a row for each section, and a column for each gene.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> table = si.tl.spatial_genes(adata)
    >>> si.pl.spatial_genes(adata, n_genes=3, show=False).shape
    (1, 3)
    """
    names = keys.SpatialGeneKeys(key)
    params = read_answer(adata, "spatial_genes", names.record, names.columns)["params"]
    check_integer("n_genes", n_genes)
    adata = with_annotations_loaded(adata)
    if genes is None:
        chosen = adata.var[names.evidence].nlargest(n_genes).index
    else:
        chosen = pd.Index(gene_names(adata, [genes] if isinstance(genes, str) else genes, gene_symbols)).unique()
    if layer is None and not use_raw:
        source = locate(adata, params.get("layer"), bool(params["use_raw"]), params.get("scale"))
    else:
        source = locate(adata, layer, use_raw)
    columns, rows = output_columns(adata, source, chosen), sections(adata, params.get("library_key"), len(chosen))
    shares = _local_shares(adata, read(adata, source, params["spatial_key"], params.get("library_key")), columns)
    xy = positions(adata, params["spatial_key"], ())[0]
    found = adata.var.assign(label=gene_labels(adata, gene_symbols)).loc[chosen]

    axes = grid(len(rows), len(chosen), map_size(xy), ax)
    for column, (_, gene) in enumerate(found.iterrows()):
        norm = Normalize(0, max(observed_top(shares[:, column]), 2))
        for panel, (section, cells) in zip(axes[:, column], rows.items()):
            drawn = draw_values(panel, xy[cells], shares[cells, column], size, cmap=cmap, norm=norm)
            bare(panel, tissue=True)
            panel.set_ylabel(section if column == 0 else "")
        axes[0, column].set_title(f"{gene['label']}\n{_verdict(gene[names.effect], gene[names.q])}", fontsize=10)
        bar = axes[0, 0].figure.colorbar(drawn, ax=list(axes[:, column]), shrink=0.7 / len(rows), extend="max")
        bar.outline.set_visible(False)
    bar.set_label("Times the mean share")
    return finish(axes, show, save)


def _local_shares(adata: AnnData, reading: Reading, columns: np.ndarray) -> np.ndarray:
    """Cells x genes, with NaN where nothing was measured."""
    values, data = reading.values, reading.data
    has_counts = np.isin(columns, values.genes)
    (counts,) = data.counts.by_genes(lambda part, _: part.toarray(), [values.genes.searchsorted(columns[has_counts])])
    depth, counts = data.depth[:, None] * ~np.isnan(counts), np.nan_to_num(counts)
    expected = smooth(data.spatial_graph, depth) * counts.sum(0) / depth.sum(0)
    shares = np.full((adata.n_obs, len(columns)), np.nan)
    shares[np.ix_(values.cells, has_counts)] = smooth(data.spatial_graph, counts) / np.where(depth, expected, np.nan)
    return shares


def _verdict(effect: float, q: float) -> str:
    if np.isnan(q):
        return "not tested"
    if q > CALLED:
        return f"not spatial, q = {q:.2f}"
    return f"effect {effect:.0%}, " + ("q < 1e-10" if q < 1e-10 else f"q = {q:.1g}")
