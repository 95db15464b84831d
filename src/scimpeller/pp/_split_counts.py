"""Count splitting, for valid tests after imputation."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata.reading import read
from scimpeller._anndata.results import check_writable, deliver, for_all_cells, output_columns
from scimpeller._anndata.sparse_layers import sparse_layers
from scimpeller._anndata.values import locate
from scimpeller._matrix.dispersion import dispersions
from scimpeller._matrix.split import Split
from scimpeller._runtime.checks import as_seed, check_non_negative, check_positive
from scimpeller._runtime.workers import use_threads


def split_counts(
    adata: AnnData,
    *,
    train_share: float = 0.5,
    dispersion: float | None = None,
    batch_key: str | None = None,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    keys_added: tuple[str, str] = ("train", "test"),
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Split the counts into two independent layers: impute and cluster on one, and test markers on the other.

    p-values from imputed values are too small, and so are those from the counts that the clusters were found in.
    Test mean shares, since rank tests also respond to depth, which both layers share. This holds for markers within a
    sample. To compare conditions, use pseudobulk on the raw counts.

    Reads the counts, recovering them if they were normalised. Writes ``layers["train"]`` and ``layers["test"]``, which
    sum to them, and ``var["split_dispersion"]``.

    Parameters
    ----------
    train_share
        The share of the molecules that the first layer gets.
    dispersion
        The negative binomial dispersion of all genes; 0 splits binomially. By default each gene's is estimated as if
        there were no groups, which is the hypothesis to be tested.
    batch_key
        Samples, whose differences are not counted as dispersion.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.cells(n_cells=300, n_genes=50)
    >>> si.pp.split_counts(adata)
    >>> (adata.layers["train"] + adata.layers["test"] != adata.X).nnz
    0
    """
    check_positive("train_share", train_share, below=1)
    check_non_negative("dispersion", dispersion or 0)
    check_writable(adata, copy)
    if len({*keys_added, layer}) != 3:
        raise ValueError(
            f"keys_added must be two different names, neither of them the input's layer, not {keys_added!r}."
        )
    source = locate(adata, layer, use_raw, scale)
    columns = output_columns(adata, source, None)
    with use_threads(n_jobs):
        reading = read(adata, source, batch_key=batch_key)
        data, values = reading.data, reading.values
        if not data.has_counts:
            raise ValueError(
                f"adata.{source.name} holds {values.scale.describe()}, which have no molecules to split. Pass counts."
            )
        found = np.full(data.n_genes, dispersion or 0, dtype=np.float32)
        if dispersion is None:
            found = dispersions(data.counts, data.total, data.batch)
        # With the data in the seed, splitting a part again, or imputing it, draws other numbers.
        seed = int(np.random.default_rng([as_seed(rng), round(data.total.sum())]).integers(2**62))
        layers = sparse_layers(values, columns, _split, Split(seed), train_share, found)
    found = for_all_cells(found, values.genes, len(source.var))[columns]
    return deliver(adata, {"layers": dict(zip(keys_added, layers)), "var": {"split_dispersion": found}}, copy)


def _split(
    block: sparse.csc_array, cells: slice, split: Split, share: float, dispersion: np.ndarray
) -> list[sparse.csc_array]:
    return split.in_two(block, cells, share, dispersion)
