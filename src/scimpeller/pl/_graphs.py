"""What the networks look at: Impeller's walks and scGAEGAT's attention."""

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from scimpeller._anndata import keys
from scimpeller._anndata.containers import checked
from scimpeller._anndata.graphs import find_positions, spatial_graph_keys
from scimpeller._anndata.on_disk import loaded, with_annotations_loaded
from scimpeller._anndata.space import group_codes
from scimpeller._anndata.stored import read_record
from scimpeller._graphs.adjacency import unweighted
from scimpeller._graphs.walks import walker
from scimpeller._runtime.checks import as_seed, check_choice, check_integer
from scimpeller.pl._canvas import (
    GREY,
    Save,
    at_most,
    bare,
    finish,
    grid,
    groups_and_colours,
    palette,
    point_size,
    positions,
)

_MAX_CELLS, _MAX_EDGES = 30_000, 30_000


def paths(
    adata: AnnData,
    *,
    cell: str | int,
    graph: str = "spatial",
    n_paths: int = 8,
    path_length: int = 8,
    key: str = "imputed",
    rng: int | np.random.Generator | None = 0,
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw walks from one cell over its tissue, as in Figure 1C of Impeller's paper.

    Reads the stored graph, and ``p`` and ``q`` from the result under ``key`` if there is one. Writes nothing.

    Parameters
    ----------
    cell
        Its name or its position.
    graph
        ``"spatial"``, drawn close up, or ``"gene"``, whose walks jump to like cells anywhere.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=50)
    >>> si.pp.spatial_graph(adata)
    >>> len(si.pl.paths(adata, cell="cell250", n_paths=5, show=False).lines)
    5
    """
    check_choice("graph", graph, ("spatial", "gene"))
    check_integer("n_paths", n_paths)
    check_integer("path_length", path_length, 2)
    adata = with_annotations_loaded(adata)
    params = read_record(adata, key)["params"] if keys.is_result(adata, key) else {}
    spatial_key = params.get("spatial_key") or find_positions(adata, keys.SPATIAL) or keys.SPATIAL
    which = int(graph == "gene")
    stored = keys.GENE_GRAPH.distances if which else spatial_graph_keys(adata, spatial_key).connectivities
    if stored not in adata.obsp:
        raise KeyError(f"obsp[{stored!r}] is missing. Run si.pp.{graph}_graph or si.tl.impute first.")
    found = np.flatnonzero((adata.obs_names if isinstance(cell, str) else np.arange(adata.n_obs)) == cell)
    if len(found) != 1:
        raise KeyError(f"cell={cell!r} must be the name or position of one cell, and matches {len(found)}.")
    xy, basis = positions(adata, None, (spatial_key, "X_umap"))
    p, q = (params.get(name, (1, 1))[which] for name in "pq")
    walks = walker(unweighted(checked(adata.obsp[stored])), p=p, q=q)(
        found.repeat(n_paths), path_length, as_seed(rng)
    ).T

    library = group_codes(adata, "library_key", params.get("library_key") if basis == spatial_key else None)
    around = library == library[found[0]]
    if not which:
        around &= np.abs(xy - xy[found]).max(1) <= 1.8 * np.abs(xy[walks] - xy[found]).max()
    shown = np.flatnonzero(around)[at_most(around.sum(), _MAX_CELLS)]
    panel = grid(1, 1, (4.5, 4.5), ax)[0, 0]
    panel.scatter(*xy[shown].T, color="#dddddd", s=point_size(panel, len(shown)), linewidths=0, rasterized=True)
    # Each walk is nudged a little, or those that share an edge would hide each other.
    nudges = np.linspace(-1, 1, n_paths) * 0.006 * np.ptp(xy[shown], axis=0).max()
    for walk, colour, nudge in zip(walks, palette(n_paths), nudges):
        panel.plot(*(xy[walk] + nudge).T, color=colour, marker="o", markersize=3.5, linewidth=1.4, alpha=0.9)
    panel.scatter(*xy[found].T, color="black", marker="*", s=220, zorder=5)
    panel.set_title(f"Walks on the {graph} graph from {adata.obs_names[found[0]]}", fontsize=10)
    bare(panel, basis == spatial_key)
    return finish(panel, show, save)


def cell_graph(
    adata: AnnData,
    *,
    basis: str | None = None,
    groupby: str | None = None,
    key: str = "imputed",
    ax: Any = None,
    show: bool | None = None,
    save: Save = None,
) -> Any:
    """Draw scGAEGAT's cell graph, with edges as strong as their attention, in the colour of their cluster.

    Reads the result of :func:`scimpeller.tl.impute_gaegat` under ``key``. Writes nothing. Edges between clusters are
    grey. Of a large graph, a sample is drawn.

    Parameters
    ----------
    basis
        The positions in ``obsm``: by default the UMAP, or else the embedding's first two axes.
    groupby
        A column of ``obs`` to colour by instead of the clusters.
    save
        A path to save the picture to, such as ``"figure.png"`` or ``"figure.pdf"``.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.cells(n_cells=300, n_genes=100)
    >>> si.tl.impute_gaegat(adata, n_clusters=4)
    >>> len(si.pl.cell_graph(adata, show=False).get_legend().get_texts())
    4
    """
    names = keys.ResultKeys(key)
    if names.attention not in adata.obsp:
        raise KeyError(f"obsp[{names.attention!r}] is missing. Run si.tl.impute_gaegat first.")
    xy = positions(adata, basis, ("X_umap", names.embedding))[0]
    groups, colours = groups_and_colours(adata, "groupby", groupby or names.cluster)
    table, edges = to_rgba_array([*colours, GREY]), loaded(adata.obsp[names.attention]).tocoo()
    drawn = at_most(edges.nnz, _MAX_EDGES)
    first, second, weight = edges.row[drawn], edges.col[drawn], edges.data[drawn]
    strength = np.clip(weight / np.quantile(weight, 0.98), 0, 1)
    ink = table[np.where(groups.codes[first] == groups.codes[second], groups.codes[first], -1)]
    ink[:, 3] = 0.04 + 0.5 * strength

    panel, shown = grid(1, 1, (6, 4.8), ax)[0, 0], at_most(adata.n_obs, _MAX_CELLS)
    lines = np.stack([xy[first], xy[second]], axis=1)
    panel.add_collection(LineCollection(list(lines), colors=ink, linewidths=0.1 + 0.8 * strength, rasterized=True))
    panel.scatter(
        *xy[shown].T,
        c=table[groups.codes[shown]],
        s=point_size(panel, len(shown)) / 8,
        linewidths=0,
        zorder=3,
        rasterized=True,
    )
    handles = [Line2D([], [], color=colour, marker="o", linestyle="") for colour in colours]
    labels = list(map(str, groups.categories))
    panel.legend(
        handles,
        labels,
        title=groupby or "Cluster",
        frameon=False,
        loc="center left",
        bbox_to_anchor=(1, 0.5),
        ncols=len(labels) // 16 + 1,
    )
    panel.set_title("Cell graph, weighted by attention")
    bare(panel, tissue=False)
    return finish(panel, show, save)
