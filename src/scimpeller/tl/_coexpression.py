"""Which genes vary together."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial.distance import squareform

from scimpeller._anndata import keys
from scimpeller._anndata.answers import check_free, make_record
from scimpeller._anndata.on_disk import with_annotations_loaded
from scimpeller._anndata.reading import read
from scimpeller._anndata.results import check_writable, for_all_cells, output_columns, write
from scimpeller._anndata.space import group_codes
from scimpeller._anndata.values import locate
from scimpeller._questions.coexpression import correlate
from scimpeller._questions.strata import crossed
from scimpeller._runtime.workers import use_threads
from scimpeller.tl._grouping import check_groups, samples_of_impute

# Time and memory grow with the square of the genes.
_MOST_GENES = 5000


def coexpression(
    adata: AnnData,
    *,
    genes: Sequence[str] | None = None,
    within: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    library_key: str | None = None,
    batch_key: str | None = None,
    key_added: str = "coexpression",
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Estimate how the true expression of genes is correlated between cells.

    Sampling noise makes correlations of counts too small, and imputation makes them too large. These are the
    correlations that the genes' shares of a cell would have if every molecule were counted.

    Reads the counts, recovering them if they were normalised. It needs no imputation. Writes ``uns["coexpression"]``,
    with the ``genes`` and the square arrays ``correlation``, ``se`` and ``q``.

    Parameters
    ----------
    genes
        From 2 to 5,000 names; by default all genes. Weak genes borrow strength from the others, so their estimates
        are better in a list of hundreds.
    within
        A column of ``obs``, such as cell types. Only variation among the cells of one type then counts, so two
        markers of a type are not correlated just for that. The types are pooled into one answer.
    layer, use_raw, scale, n_jobs
        As in :func:`impute`.
    library_key, batch_key
        Sections and samples. Differences between them never count. By default, those that :func:`impute` was given.
    key_added
        The key in ``uns``.

    Returns
    -------
    A row for each pair of genes, the smallest p-value first. A pair holds NaN if one of its genes has no counts, or if
    no cell measured both.

    ``gene_1``, ``gene_2``
        The pair, in the order of ``genes``.
    ``correlation``, ``se``
        The estimate and its standard error. Where the counts say little, the estimate is drawn towards what like
        genes show, which is usually zero.
    ``p``, ``q``
        The p-value of independence, from this pair's counts alone, and the false discovery rate among all pairs.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.cells(n_cells=500, n_genes=100)
    >>> pairs = si.tl.coexpression(adata, genes=["gene0", "gene1", "gene6"])
    >>> pairs.iloc[0, :2].tolist()
    ['gene0', 'gene6']
    """
    source = locate(adata, layer, use_raw, scale)
    keys.check_key(key_added)
    check_writable(adata)
    target, adata = adata, with_annotations_loaded(adata)
    check_free(adata, "coexpression", key_added, [])
    columns = output_columns(adata, source, adata.var_names if genes is None else genes)
    if not 2 <= len(columns) <= _MOST_GENES:
        raise ValueError(
            f"genes must name from 2 to {_MOST_GENES:,} different genes, not {len(columns):,}. "
            "Pass those that you ask about, or the highly variable ones."
        )
    library_key, batch_key = samples_of_impute(adata, library_key, batch_key)
    group, section = group_codes(adata, "within", within), group_codes(adata, "library_key", library_key)
    with use_threads(n_jobs):
        reading = read(adata, source, library_key=library_key, batch_key=batch_key)
        values = reading.values
        group = crossed(group, section)[values.cells]
        check_groups(reading.data.batch, group)
        places = for_all_cells(np.arange(1, len(values.genes) + 1), values.genes, len(source.var)) - 1
        found = correlate(reading.data, places[columns], group)

    names = source.var.index[columns]
    first, second = (pd.Categorical.from_codes(codes, names) for codes in np.triu_indices(len(names), 1))
    table = pd.DataFrame({"gene_1": first, "gene_2": second, **vars(found)})
    params = {"within": within, "layer": layer, "use_raw": use_raw, "scale": scale}
    record = make_record("coexpression", params, reading) | {
        "genes": np.asarray(names, dtype=object),
        "correlation": _square(found.correlation, 1),
        "se": _square(found.se, 0),
        "q": _square(found.q, np.nan),
    }
    write(target, {"uns": {key_added: record}})
    return table.iloc[np.lexsort([-np.abs(found.correlation), found.p])].reset_index(drop=True)


def _square(pairs: np.ndarray, diagonal: float) -> np.ndarray:
    matrix = squareform(pairs.astype(np.float32), checks=False)
    np.fill_diagonal(matrix, diagonal)
    return matrix
