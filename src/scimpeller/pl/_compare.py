"""Observed beside imputed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Rectangle

from scimpeller._anndata import keys
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.space import group_codes, usual_key
from scimpeller._anndata.stored import gene_evidence, gene_names, observed_and_imputed, read_record
from scimpeller.pl._canvas import RED, Save, bare, draw_on_top, draw_values, finish, grid, observed_top, positions

_MAX_PANELS = 200
# The imputed peaks should reach this far along the colours, as long as a power above the least gets them there.
_BRIGHT, _LEAST_POWER = 0.75, 0.5


def compare(
    adata: AnnData,
    *,
    genes: str | Sequence[str],
    gene_symbols: str | None = None,
    basis: str | None = None,
    library_key: str | None = None,
    key: str = "imputed",
    cmap: str = "viridis",
    vmax: float | None = None,
    size: float | None = None,
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw each gene as observed and as imputed, on one colour scale.

    Under each name stand the gene's molecules in the whole run, and whether held-out molecules support its imputed
    pattern. A map that they do not support is faded and labelled. Cells that stand out are drawn on top.

    Reads ``layers[key]`` and the values that it was made from. If those have been normalised or scaled since, they are
    recovered or found in another layer or in ``raw``; where neither works, the plot says so. Writes nothing.

    Parameters
    ----------
    gene_symbols
        A column of ``var``, such as one of symbols, by which genes are named instead of ``var_names``.
    basis
        The positions in ``obsm``: by default the tissue, or else the UMAP, or else the embedding's first two axes.
    library_key
        Sections, each with a pair of rows. By default, in tissue, those of the run.
    vmax
        The top of an even colour scale. By default the scale reaches the observed peaks, and gives low values more of
        its colours where the imputed ones lie far below those.
    ax
        Axes to draw on: two for each section, for each gene.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> si.tl.impute(adata)
    >>> si.pl.compare(adata, genes=["gene0", "gene20", "gene30"], show=False).shape
    (2, 3)
    """
    labels = [genes] if isinstance(genes, str) else list(dict.fromkeys(genes))
    params = read_record(adata, key)["params"]
    adata = with_annotations_loaded(adata)
    names = gene_names(adata, labels, gene_symbols)
    spatial_key = params.get("spatial_key") or usual_key(adata, keys.SPATIAL)
    xy, basis = positions(adata, basis, (spatial_key, "X_umap", keys.ResultKeys(key).embedding))
    library_key = library_key or (params.get("library_key") if basis == spatial_key else None)
    library = group_codes(adata, "library_key", library_key)
    n_sections = library.max() + 1
    if 2 * n_sections * len(names) > _MAX_PANELS:
        raise ValueError(f"{len(names)} genes in {n_sections} sections need over {_MAX_PANELS} panels. Draw fewer.")
    observed, imputed = observed_and_imputed(adata, names, key)
    evidence = gene_evidence(adata, names, key)

    width, height = np.nanmax(xy, axis=0) - np.nanmin(xy, axis=0)
    aspect = np.clip(height / width, 0.5, 1.3) if basis == spatial_key and width else 1
    axes = grid(2 * n_sections, len(names), (3.3, 0.3 + 2.6 * aspect), ax)
    for column, gene in enumerate(evidence.itertuples()):
        norm = _colour_scale(observed[:, column], imputed[:, column], vmax, gene.weak)
        for row, panel in enumerate(axes[:, column]):
            cells, is_imputed = np.flatnonzero(library == row // 2), row % 2 == 1
            values = (imputed if is_imputed else observed)[cells, column]
            drawn = draw_values(panel, xy[cells], values, size, cmap=cmap, norm=norm)
            if is_imputed and gene.weak:
                _veil(panel, gene.support)
            else:
                draw_on_top(panel, xy[cells], values, size, cmap=cmap, norm=norm)
            bare(panel, basis == spatial_key)
            if column == 0:
                kind = "Imputed" if is_imputed else "Observed"
                panel.set_ylabel(kind if n_sections == 1 else f"{adata.obs[library_key].iloc[cells[0]]}\n{kind}")
        _title(axes[0, column], labels[column], ", ".join(filter(None, (gene.molecules, gene.support))), gene.weak)
        bar = axes[0, 0].figure.colorbar(
            drawn, ax=list(axes[:, column]), shrink=0.4 / n_sections, aspect=14, pad=0.02, extend="max"
        )
        bar.outline.set_visible(False)
    return finish(axes, show, save)


def _colour_scale(observed: np.ndarray, imputed: np.ndarray, vmax: float | None, weak: bool) -> PowerNorm:
    """It reaches the observed peaks. Imputed values lie lower, so for a supported gene it spreads the low end out."""
    imputed_top = float(max(np.quantile(imputed, 0.995), 2.5 * imputed.mean()))
    top = vmax or max(imputed_top, observed_top(observed)) or 1
    if vmax or weak or not 0 < imputed_top < _BRIGHT * top:
        return PowerNorm(1, 0, top)
    return PowerNorm(max(np.log(_BRIGHT) / np.log(imputed_top / top), _LEAST_POWER), 0, top)


def _veil(ax: Axes, support: str) -> None:
    ax.add_artist(Rectangle((0, 0), 1, 1, transform=ax.transAxes, color="white", alpha=0.6, linewidth=0, zorder=2))
    box = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85}
    ax.text(0.5, 0.5, support.capitalize(), transform=ax.transAxes, ha="center", va="center", color=RED, bbox=box)


def _title(ax: Axes, name: str, evidence: str, weak: bool) -> None:
    ax.set_title(name, pad=18)
    colour = RED if weak else "dimgrey"
    ax.annotate(
        evidence,
        (0.5, 1),
        (0, 4),
        xycoords="axes fraction",
        textcoords="offset points",
        ha="center",
        fontsize=9,
        color=colour,
    )
