"""What the removal of spillover did."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scimpeller._anndata import keys
from scimpeller._anndata.containers import dense_columns
from scimpeller._anndata.observed import observed_values
from scimpeller._anndata.results import output_columns
from scimpeller._anndata.stored import gene_labels, gene_names
from scimpeller._anndata.values import check_type, locate
from scimpeller.pl._canvas import BLUE, GREY, RED, Save, at_most, finish, grid, plain_frame

_MOST_POINTS = 20_000


def spillover(
    adata: AnnData,
    *,
    genes: Sequence[str] | None = None,
    gene_symbols: str | None = None,
    key: str = "own",
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw markers of two cell types against each other, before and after cleaning, and the fall-off with distance.

    Reads what :func:`scimpeller.pp.remove_spillover` wrote. Writes nothing. Cells with two or more molecules of both
    markers are red.

    Parameters
    ----------
    genes
        Two genes that no cell should have both of. By default the pair that most cells had both of.
    gene_symbols
        A column of ``var``, such as one of symbols, by which genes are named instead of ``var_names``.
    key
        The ``key_added`` of the cleaning.
    ax
        Three axes to draw on.
    save
        A path for the picture.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=2000, n_genes=200, spillover=0.2)
    >>> si.pp.remove_spillover(adata)
    >>> si.pl.spillover(adata, show=False).shape
    (3,)
    """
    check_type(adata)
    if not keys.is_cleaned(adata, key):
        raise KeyError(f"There is no cleaned layer {key!r} here. Run si.pp.remove_spillover first.")
    record = adata.uns[keys.SpilloverKeys(key).record]
    pair = list(record["marker_pairs"][:1].ravel())
    if genes is not None:
        pair = list(gene_names(adata, [genes] if isinstance(genes, str) else genes, gene_symbols))
    if len(set(pair)) != 2 or len(pair) != 2:
        raise ValueError(f"genes must name two markers of different cell types, not {pair!r}.")
    source = locate(adata, key, use_raw=False)
    after = dense_columns(source.matrix, output_columns(adata, source, pair))
    before = observed_values(adata, record | {"input": {"scale": "counts"}}, pair)
    axes = grid(1, 3, (3.4, 3.2), ax)[0]
    x_name, y_name = pd.Series(gene_labels(adata, gene_symbols), adata.var_names)[pair]
    top = np.nanquantile(before, 0.999, axis=0) + 2
    for panel, counts, title in zip(axes, (before, after), ("Observed", "Own")):
        _draw_pair(panel, counts, title)
        panel.set(xlabel=f"{x_name} molecules", ylabel=f"{y_name} molecules", xlim=(-1, top[0]), ylim=(-1, top[1]))
    _draw_falloff(axes[2], record)
    for panel in axes:
        plain_frame(panel)
    return finish(axes, show, save)


def _draw_pair(ax: Axes, counts: np.ndarray, title: str) -> None:
    both, cells = counts.min(1) >= 2, at_most(len(counts), _MOST_POINTS)
    x, y = (counts[cells] + np.random.default_rng(0).uniform(-0.4, 0.4, (len(cells), 2))).T
    ax.scatter(x, y, s=3, c=np.where(both[cells], RED, GREY).tolist(), linewidths=0, alpha=0.6, rasterized=True)
    ax.set_title(f"{title}: {both.mean():.1%} of cells have both")


def _draw_falloff(ax: Axes, record: dict[str, Any]) -> None:
    ax.set(xlabel="Distance (1 is typical of nearest cells)", ylabel="% of a cell from one neighbour")
    if "falloff" not in record:
        ax.set_title("No clear spillover")
        return
    ax.plot(record["falloff"]["distance"], 100 * record["falloff"]["share"], marker="o", color=BLUE)
    ax.set(title="Fall-off with distance", ylim=(0, None))
