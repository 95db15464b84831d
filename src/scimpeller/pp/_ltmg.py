"""Regulatory states."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata.reading import read
from scimpeller._anndata.results import check_writable, deliver, for_all_cells, output_columns
from scimpeller._anndata.sparse_layers import sparse_layers
from scimpeller._anndata.values import locate
from scimpeller._encoders.gaegat.ltmg import Mixtures, fit_mixtures
from scimpeller._features.log_counts import log_values
from scimpeller._matrix.blocks import gene_panels
from scimpeller._matrix.operations import measured, unmeasured
from scimpeller._runtime.checks import check_integer
from scimpeller._runtime.workers import use_threads


def ltmg(
    adata: AnnData,
    *,
    max_components: int = 5,
    layer: str | None = None,
    use_raw: bool = False,
    scale: str | None = None,
    key_added: str = "ltmg",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Give each value a regulatory state, from a left-truncated mixture of Gaussians per gene (scGAEGAT, eq. 1, 2).

    Reads the values: logged ones as they are (in natural logs), others as ``log1p`` of counts per 10,000. Zeros count
    as censored. Writes the sparse ``layers["ltmg"]``, with states from 1 in order of their means and 0 for zeros;
    ``var["ltmg_n_states"]``; and the components as ``varm["ltmg_weights"]``, ``["ltmg_means"]`` and ``["ltmg_sds"]``.

    Parameters
    ----------
    max_components
        The most components that BIC may choose for a gene.

    Examples
    --------
    >>> import scimpeller as si
    >>> adata = si.datasets.cells(n_cells=300, n_genes=50)
    >>> si.pp.ltmg(adata)
    >>> adata.layers["ltmg"].nnz == adata.X.nnz
    True
    """
    check_integer("max_components", max_components)
    check_writable(adata, copy)
    source = locate(adata, layer, use_raw, scale)
    if key_added == layer:
        raise ValueError(f"key_added={key_added!r} would overwrite the input. Choose another.")
    columns = output_columns(adata, source, None)
    with use_threads(n_jobs):
        reading = read(adata, source, keep_reads=True)
        data, values = reading.data, reading.values
        panels = gene_panels(np.arange(data.n_genes), data.n_cells)
        fitted = list(
            map(np.concatenate, zip(*data.counts.by_genes(_fit_panel, panels, data.log_factor, max_components)))
        )
        (states,) = sparse_layers(values, columns, _states, Mixtures(*fitted), data.log_factor)
    weights, means, sds = (for_all_cells(array, values.genes, len(source.var))[columns] for array in fitted)
    entries = {
        "layers": {key_added: states},
        "var": {f"{key_added}_n_states": (weights > 0).sum(1)},
        "varm": {f"{key_added}_weights": weights, f"{key_added}_means": means, f"{key_added}_sds": sds},
    }
    return deliver(adata, entries, copy)


def _fit_panel(
    counts: sparse.csc_array, genes: np.ndarray, log_factor: np.ndarray, max_components: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    logged = log_values(measured(counts), log_factor)
    mixtures = fit_mixtures(logged, max_components, counts.shape[0] - np.diff(unmeasured(counts).indptr))
    return mixtures.weights, mixtures.means, mixtures.sds


def _states(
    block: sparse.csc_array, cells: slice, mixtures: Mixtures, log_factor: np.ndarray
) -> list[sparse.csc_array]:
    return [mixtures.states(log_values(measured(block), log_factor[cells]))]
