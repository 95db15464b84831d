"""Which genes vary in space."""

import numpy as np
import pandas as pd
from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.answers import check_free, make_record
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.reading import read
from scimpeller._anndata.results import check_writable, output_columns, write
from scimpeller._anndata.space import group_codes, read_coordinates
from scimpeller._anndata.values import locate
from scimpeller._questions.spatial_genes import find_spatial_genes
from scimpeller._runtime.workers import use_threads
from scimpeller.tl._grouping import check_groups, required_positions, samples_of_impute


def spatial_genes(
    adata: AnnData,
    *,
    within: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    spatial_key: str = "spatial",
    library_key: str | None = None,
    batch_key: str | None = None,
    key_added: str = "spatial",
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Find the genes whose expression depends on where a cell lies.

    A gene that is merely overdispersed is not called, and neither is one that follows sequencing depth. Patterns of
    every size are looked for, from touching cells to quarters of a section.

    Reads the counts, recovering them if they were normalised, and the coordinates. It needs no imputation. Writes
    ``var["spatial_q"]``, ``var["spatial_effect"]``, ``var["spatial_evidence"]`` and ``uns["spatial_genes"]``.

    Parameters
    ----------
    within
        A column of ``obs``, such as cell types. Only variation among the cells of one type then counts, so a marker
        is not called just because its type lies in one place.
    layer, use_raw, scale, spatial_key, n_jobs
        As in :func:`impute`.
    library_key, batch_key
        Sections and samples. Differences between them never count. By default, those that :func:`impute` was given.
    key_added
        Replaces ``spatial`` in the keys that are written.

    Returns
    -------
    A row for each gene, the clearest pattern first. Genes without counts, and features that are not genes, hold NaN.

    ``effect``
        The share of the gene's true variance, without sampling noise, that nearby cells have in common. It is 0 for
        genes with ``q`` above 0.05.
    ``p``, ``q``
        The p-value, and the false discovery rate by Benjamini and Hochberg.
    ``evidence``
        About ``-log10(p)``. It still tells genes apart whose p-values round to zero.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.tissue(n_cells=500, n_genes=100)
    >>> list(si.tl.spatial_genes(adata))
    ['effect', 'p', 'q', 'evidence']
    """
    source, names = locate(adata, layer, use_raw, scale), keys.SpatialGeneKeys(key_added)
    check_writable(adata)
    target, adata = adata, with_annotations_loaded(adata)
    check_free(adata, "spatial_genes", names.record, names.columns)
    columns, group = output_columns(adata, source, None), group_codes(adata, "within", within)
    spatial_key = required_positions(adata, spatial_key)
    library_key, batch_key = samples_of_impute(adata, library_key, batch_key)
    with use_threads(n_jobs):
        reading = read(adata, source, spatial_key, library_key, batch_key)
        cells, coordinates = reading.values.cells, read_coordinates(adata, spatial_key)
        section = group_codes(adata, "library_key", reading.library_key)[cells]
        check_groups(reading.data.batch, section, group[cells])
        found = find_spatial_genes(reading.data, coordinates[cells], section, group[cells])

    table = pd.DataFrame(np.nan, index=source.var.index.copy(), columns=["effect", "p", "q", "evidence"])
    table.iloc[reading.values.genes] = np.column_stack([getattr(found, name) for name in table])
    var = {getattr(names, name): table[name].to_numpy()[columns] for name in ("q", "effect", "evidence")}
    params = {"within": within, "layer": layer, "use_raw": use_raw, "scale": scale}
    write(target, {"var": var, "uns": {names.record: make_record("spatial_genes", params, reading)}})
    return table.sort_values("evidence", ascending=False, kind="stable")
