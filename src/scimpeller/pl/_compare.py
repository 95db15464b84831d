"""Observed beside imputed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.space import group_codes
from scimpeller._anndata.stored import observed_and_imputed, read_record
from scimpeller.pl._canvas import bare, draw_values, finish, grid, positions

_MAX_PANELS = 200


def compare(
    adata: AnnData,
    *,
    genes: str | Sequence[str],
    basis: str | None = None,
    library_key: str | None = None,
    key: str = "imputed",
    cmap: str = "viridis",
    vmax: float | None = None,
    size: float | None = None,
    ax: Any = None,
    show: bool | None = None,
) -> Any:
    """Draw each gene as observed and as imputed, on one colour scale.

    Reads ``layers[key]`` and the values that it was made from, as they are stored. Writes nothing.

    Parameters
    ----------
    basis
        The positions in ``obsm``: by default the tissue, or else the UMAP, or else the embedding's first two axes.
    library_key
        Sections, each with a pair of rows. By default, in tissue, those of the run.
    vmax
        The top of the colour scale; by default the imputed values' 99.5th percentile, or more for a flat gene.
    ax
        Axes to draw on: two for each section, for each gene.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> si.tl.impute(adata)
    >>> si.pl.compare(adata, genes=["gene0", "gene20", "gene30"], show=False).shape
    (2, 3)
    """
    genes, params = [genes] if isinstance(genes, str) else list(dict.fromkeys(genes)), read_record(adata, key)["params"]
    spatial_key = params.get("spatial_key") or keys.SPATIAL
    xy, basis = positions(adata, basis, (spatial_key, "X_umap", keys.ResultKeys(key).embedding))
    library_key = library_key or (params.get("library_key") if basis == spatial_key else None)
    library = group_codes(adata, "library_key", library_key)
    n_sections = library.max() + 1
    if 2 * n_sections * len(genes) > _MAX_PANELS:
        raise ValueError(f"{len(genes)} genes in {n_sections} sections need over {_MAX_PANELS} panels. Draw fewer.")
    both = observed_and_imputed(adata, genes, key)
    width, height = np.nanmax(xy, axis=0) - np.nanmin(xy, axis=0)
    aspect = np.clip(height / width, 0.5, 1.3) if basis == spatial_key and width else 1
    axes = grid(2 * n_sections, len(genes), (3.3, 0.2 + 2.6 * aspect), ax)
    for column, gene in enumerate(genes):
        top = vmax or float(max(np.quantile(both[1][:, column], 0.995), 2.5 * both[1][:, column].mean())) or 1
        for row, panel in enumerate(axes[:, column]):
            cells, kind = np.flatnonzero(library == row // 2), ("Observed", "Imputed")[row % 2]
            drawn = draw_values(panel, xy[cells], both[row % 2][cells, column], size, cmap=cmap, vmin=0, vmax=top)
            bare(panel, basis == spatial_key)
            if column == 0:
                panel.set_ylabel(kind if n_sections == 1 else f"{adata.obs[library_key].iloc[cells[0]]}\n{kind}")
        axes[0, column].set_title(gene)
        bar = axes[0, 0].figure.colorbar(
            drawn, ax=list(axes[:, column]), shrink=0.4 / n_sections, aspect=14, pad=0.02, extend="max"
        )
        bar.outline.set_visible(False)
    return finish(axes, show)
