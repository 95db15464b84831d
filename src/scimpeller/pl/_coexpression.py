"""A heatmap of gene-gene correlations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from scimpeller._anndata.answers import read_answer
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.stored import gene_labels, gene_names
from scimpeller._questions.p_values import CALLED
from scimpeller.pl._canvas import GREY, Save, finish, grid

_MOST_NAMED = 60


def coexpression(
    adata: AnnData,
    *,
    genes: Sequence[str] | None = None,
    gene_symbols: str | None = None,
    key: str = "coexpression",
    cmap: str = "RdBu_r",
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw gene-gene correlations as a heatmap.

    Up to 60 genes are named, and their pairs with a q-value of at most 0.05 get a dot. Pairs without an estimate are
    grey.

    Reads the result of :func:`scimpeller.tl.coexpression`. Writes nothing.

    Parameters
    ----------
    genes
        Those to draw, in this order. By default all in the result, with correlated genes side by side.
    gene_symbols
        A column of ``var``, such as one of symbols, by which genes are named instead of ``var_names``.
    key
        The result's ``key_added``.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.cells(n_cells=500, n_genes=100)
    >>> pairs = si.tl.coexpression(adata, genes=adata.var_names[:12])
    >>> len(si.pl.coexpression(adata, show=False).get_xticks())
    12
    """
    record = read_answer(adata, "coexpression", key, [])
    adata, tested = with_annotations_loaded(adata), pd.Index(record["genes"])
    if genes is None:
        order = _by_likeness(record["correlation"])
    else:
        order = _places(tested, gene_names(adata, [genes] if isinstance(genes, str) else genes, gene_symbols))
    label_of = dict(zip(adata.var_names, gene_labels(adata, gene_symbols)))
    correlation, q = (record[name][np.ix_(order, order)] for name in ("correlation", "q"))

    side = float(np.clip(1.5 + 0.16 * len(order), 3.5, 11) if len(order) <= _MOST_NAMED else 6)
    panel = grid(1, 1, (side + 1, side), ax)[0, 0]
    image = panel.imshow(correlation, cmap=cmap, vmin=-1, vmax=1)
    panel.set_facecolor(GREY)
    panel.grid(False)
    if len(order) <= _MOST_NAMED:
        labels = [label_of.get(gene, gene) for gene in tested[order]]
        panel.set_xticks(np.arange(len(order)), labels, rotation=90, fontsize=8)
        panel.set_yticks(np.arange(len(order)), labels, fontsize=8)
        panel.scatter(*np.nonzero(q <= CALLED), s=5, color="black", linewidths=0)
        panel.set_title(f"Dots: q at most {CALLED}", fontsize=9)
    else:
        panel.set(xticks=[], yticks=[], xlabel=f"{len(order):,} genes")
    panel.figure.colorbar(image, ax=panel, shrink=0.5, label="Correlation").outline.set_visible(False)
    return finish(panel, show, save)


def _by_likeness(correlation: np.ndarray) -> np.ndarray:
    distances = squareform(1 - np.nan_to_num(correlation), checks=False)
    return hierarchy.leaves_list(hierarchy.linkage(distances, "average"))


def _places(tested: pd.Index, genes: list[str]) -> np.ndarray:
    if not genes:
        raise ValueError("genes is empty. Name at least one gene, or leave it out for all of them.")
    if absent := [gene for gene in genes if gene not in tested]:
        raise KeyError(f"{absent[:5]} are not in the result. Run si.tl.coexpression with them among its genes.")
    return tested.get_indexer_for(genes)
