"""Whether to believe predicted genes."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.gene_names import positions
from scimpeller._anndata.stored import gene_labels, read_record
from scimpeller._anndata.values import check_type
from scimpeller.pl._canvas import BLUE, GREY, Save, bare, draw_values, finish, grid, observed_top, plain_frame


def predictions(
    adata: AnnData,
    *,
    gene_symbols: str | None = None,
    cmap: str = "viridis",
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw shared genes that were left out beside their predictions, and how well ``expected_r`` foretold all of them.

    Reads the object that :func:`scimpeller.tl.predict_genes` returned. Writes nothing. The genes run from the best
    predicted to a poor one, and are drawn in the cells that they were checked on.

    Parameters
    ----------
    gene_symbols
        A column of ``var``, such as one of symbols, by which genes are named instead of ``var_names``.
    ax
        Two rows of five axes to draw on.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> tissue = si.datasets.tissue(n_cells=800, n_genes=150)
    >>> result = si.tl.predict_genes(tissue[:400, :60].copy(), reference=tissue[400:].copy())
    >>> si.pl.predictions(result, show=False).shape
    (2, 5)
    """
    check_type(adata)
    if not keys.is_result(adata, keys.PREDICTED) or "left_out" not in adata.uns[keys.PREDICTED]:
        raise KeyError(
            "There are no predicted genes here. Run si.tl.predict_genes, and pass the object that it returns."
        )
    record = read_record(adata, keys.PREDICTED)
    examples, left_out = record["examples"], record["left_out"]
    # The examples carry the panel's names, which the result may spell differently or lack.
    labels, found = gene_labels(adata, gene_symbols), positions(adata.var_names, pd.Index(examples["genes"]))
    titles = np.where((found >= 0) & (gene_symbols is not None), labels[found], examples["genes"])
    axes = grid(2, len(examples["genes"]) + 1, (3.0, 2.9), ax)
    r = dict(zip(left_out["genes"], left_out["r"]))
    for column, gene in enumerate(examples["genes"]):
        for panel, kind in zip(axes[:, column], ("observed", "predicted")):
            values = examples[kind][:, column]
            order, top = np.argsort(values), max(observed_top(values), 2.5 * values.mean(), 1e-9)
            draw_values(panel, examples["positions"][order], values[order], None, cmap=cmap, vmin=0, vmax=top)
            bare(panel, "spatial_key" in record["params"])
        axes[0, column].set_title(f"{titles[column]}, r = {r[gene]:.2f}")
    axes[0, 0].set_ylabel("Measured")
    axes[1, 0].set_ylabel("Predicted without it")

    top = max(left_out["r"].max(), left_out["expected_r"].max(), 0.1)
    axes[0, -1].plot([0, top], [0, top], color=GREY)
    axes[0, -1].scatter(left_out["expected_r"], left_out["r"], s=10, color=BLUE)
    axes[0, -1].set(title="Shared genes, left out", xlabel="Expected correlation", ylabel="Real correlation")
    axes[1, -1].hist(adata.var[keys.EXPECTED_R].dropna(), np.linspace(0, 1, 21).tolist(), color=BLUE)
    axes[1, -1].set(title="Predicted genes", xlabel="Expected correlation", ylabel="Genes")
    for panel in axes[:, -1]:
        plain_frame(panel)
    return finish(axes, show, save)
