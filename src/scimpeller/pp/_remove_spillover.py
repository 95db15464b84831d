"""Giving each cell back its own molecules."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata import keys
from scimpeller._anndata.graphs import find_positions
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.reading import read
from scimpeller._anndata.results import check_writable, deliver, output_columns
from scimpeller._anndata.space import read_space
from scimpeller._anndata.sparse_layers import sparse_layers
from scimpeller._anndata.spillover import (
    check_free,
    label_codes,
    spillover_entries,
    spillover_summary,
    with_other_features,
)
from scimpeller._anndata.values import locate
from scimpeller._pipeline.spillover import Spillover, fit_spillover
from scimpeller._runtime.checks import as_seed
from scimpeller._runtime.messages import logger
from scimpeller._runtime.workers import use_threads
from scimpeller._spillover.surroundings import N_WIDE, Surroundings, surroundings


def remove_spillover(
    adata: AnnData,
    *,
    labels_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    spatial_key: str = "spatial",
    library_key: str | None = None,
    key_added: str = "own",
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Remove the molecules that segmentation gave to the wrong cell. It removes nothing without evidence for them.

    For single cells in tissue, as Xenium, MERSCOPE and CosMx give. It needs no reference, boundaries or units. Reads
    the counts, recovering them if they were normalised, and the positions, in two or three dimensions. The arguments
    that are not listed are those of :func:`scimpeller.tl.impute`.

    It is not for spots or beads. It leaves alone what like cells swapped, and it can take a type's truly low
    expression of another type's marker.

    Parameters
    ----------
    labels_key
        A column of ``obs`` with your cell types, to start from. Cells may lack a label. By default types are found.
    key_added
        Replaces ``own`` in all keys.

    Returns
    -------
    ``None``, or a new object with ``copy``. Writes:

    ``layers["own"]``
        Sparse counts, never above the observed ones. Impute them with ``si.tl.impute(adata, layer="own")``.
    ``obs["own_share"]``, ``var["own_share"]``
        The share of each cell's and each gene's molecules that was kept.
    ``uns["own_spillover"]``
        The evidence, the share that was removed, and the fitted fall-off with distance.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=2000, n_genes=200, spillover=0.2)
    >>> si.pp.remove_spillover(adata)
    >>> adata.uns["own_spillover"]["evidence"]["found"]
    True
    """
    check_writable(adata, copy)
    names, seed = keys.SpilloverKeys(key_added), as_seed(rng)
    source, annotated = locate(adata, layer, use_raw, scale), with_annotations_loaded(adata)
    check_free(annotated, names, layer)
    columns = output_columns(adata, source, None)
    labels = None if labels_key is None else label_codes(annotated, labels_key)
    with use_threads(n_jobs):
        space = read_space(annotated, find_positions(annotated, spatial_key) or keys.SPATIAL, library_key)
        reading = read(adata, source, library_key=space.library_key)
        data, values = reading.data, reading.values
        if not data.has_counts:
            raise ValueError(
                f"adata.{source.name} holds {values.scale.describe()}, which have no molecules to remove. Pass counts."
            )
        around = surroundings(space.coordinates[values.cells], space.library[values.cells], np.arange(data.n_cells))
        _check_cells_in_tissue(around)
        found = fit_spillover(data, around, None if labels is None else labels[values.cells], seed)
        own = with_other_features(sparse_layers(values, columns, _own, found)[0], values, columns)
        params = {"layer": layer, "use_raw": use_raw, "scale": scale, "labels_key": labels_key, "rng": seed}
        params |= {"spatial_key": space.key, "library_key": space.library_key}
        entries = spillover_entries(names, own, found, values, columns, params, adata.obs_names)
    result = deliver(adata, entries, copy)
    logger.info(spillover_summary(entries["uns"][names.record], names.layer))
    return result


def _check_cells_in_tissue(around: Surroundings) -> None:
    if not around.known.any():
        raise ValueError(f"Spillover is told from a cell's {N_WIDE} neighbours, and no section has so many cells.")
    if around.is_lattice:
        raise ValueError(
            "These positions lie on a lattice, so they are spots or bins and not segmented cells. A spot truly holds "
            "parts of several cells, and none of its molecules is in the wrong place. Impute the counts as they are."
        )


def _own(block: sparse.csc_array, cells: slice, found: Spillover) -> list[sparse.csc_array]:
    return [found.own(block, cells)]
