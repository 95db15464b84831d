"""Maps of the tissue's domains."""

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Patch

from scimpeller._anndata import keys
from scimpeller._anndata.answers import read_answer
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller.pl._canvas import (
    GREY,
    Save,
    at_most,
    bare,
    draw_values,
    finish,
    grid,
    groups_and_colours,
    point_size,
    positions,
)
from scimpeller.pl._sections import map_size, sections

_MAX_POINTS = 200_000
_LEGEND_ROWS = 12


def domains(
    adata: AnnData,
    *,
    key: str = "spatial_domain",
    size: float | None = None,
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw each section's domains, beside their probability.

    Reads the result of :func:`scimpeller.tl.domains`, with any names and colours that you have given the domains
    since. Writes nothing. Cells without a domain are grey.

    Parameters
    ----------
    key
        The result's ``key_added``.
    ax
        Axes to draw on: a row of two for each section.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> si.tl.domains(adata, n_domains=4)
    >>> si.pl.domains(adata, show=False).shape
    (1, 2)
    """
    names = keys.DomainKeys(key)
    params = read_answer(adata, "domains", names.main, names.columns)["params"]
    adata = with_annotations_loaded(adata)
    xy, rows = positions(adata, params["spatial_key"], ())[0], sections(adata, params.get("library_key"), 2)
    groups, colours = groups_and_colours(adata, "key", names.main)
    cell_colours = to_rgba_array([*colours, GREY])[groups.codes]
    probability = adata.obs[names.probability].to_numpy(float)

    axes = grid(len(rows), 2, map_size(xy), ax)
    for (left, right), (section, cells) in zip(axes, rows.items()):
        shown = cells[at_most(len(cells), _MAX_POINTS)]
        area = size or point_size(left, len(shown))
        left.scatter(*xy[shown].T, c=cell_colours[shown], s=area, linewidths=0, rasterized=True)
        drawn = draw_values(right, xy[cells], probability[cells], size, vmin=0, vmax=1)
        bare(left, tissue=True)
        bare(right, tissue=True)
        left.set_ylabel(section)
    axes[0, 0].set_title("Domain")
    axes[0, 1].set_title("Probability")
    axes[0, 0].legend(
        [Patch(color=colour) for colour in colours],
        list(map(str, groups.categories)),
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=int(np.ceil(len(colours) / _LEGEND_ROWS)),
        frameon=False,
        fontsize=8,
        handlelength=1,
    )
    axes[0, 0].figure.colorbar(drawn, ax=list(axes[:, 1]), shrink=0.7 / len(rows)).outline.set_visible(False)
    return finish(axes, show, save)
