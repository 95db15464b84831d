"""Laying results out, and writing them in one step."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData, ImplicitModificationWarning
from scipy import sparse

from scimpeller._anndata import keys
from scimpeller._anndata.containers import annotations_of, copy_of, read_counts
from scimpeller._anndata.graphs import Entries
from scimpeller._anndata.on_disk import load_annotations
from scimpeller._anndata.record import writable
from scimpeller._anndata.values import Source, Values, check_type
from scimpeller._anndata.verdict import well_supported
from scimpeller._pipeline.outcome import Outcome
from scimpeller._runtime.workers import is_deferred


def check_writable(adata: AnnData, copy: bool = False) -> None:
    check_type(adata)
    if adata.isbacked and adata.is_view and not copy:
        raise ValueError("A view of a backed file cannot be written to. Load it first: adata = adata.to_memory().")


def check_keys_are_free(adata: AnnData, names: keys.ResultKeys, wanted: list[tuple[str, str]]) -> None:
    """A result replaces an earlier result, and nothing else."""
    owned = names.owned(adata)
    taken = [f"{slot}[{key!r}]" for slot, key in wanted if key in getattr(adata, slot) and (slot, key) not in owned]
    if taken:
        raise ValueError(
            f"adata has {', '.join(taken)}, which is not a result of ours. Delete or rename it, or change key_added."
        )


def output_columns(adata: AnnData, source: Source, genes: Any) -> np.ndarray:
    """The source's columns that the result holds."""
    names = source.var.index
    if genes is None and names.equals(adata.var_names):
        return np.arange(len(names))
    wanted = adata.var_names if genes is None else pd.Index([genes] if isinstance(genes, str) else list(genes)).unique()
    if not len(wanted):
        raise ValueError("genes is empty. Name at least one gene, or leave it out for all of them.")
    if len(absent := wanted[~wanted.isin(names)]):
        raise KeyError(
            f"{len(absent)} genes are not in the var_names of adata.{source.name}, such as {list(absent[:5])}."
        )
    repeated = names.duplicated(keep=False)
    if len(unclear := wanted[wanted.isin(names[repeated])]):
        raise ValueError(f"Several genes are named {unclear[0]!r}. Call var_names_make_unique() first.")
    return np.flatnonzero(~repeated)[names[~repeated].get_indexer(wanted)]


def only_genes(adata: AnnData, source: Source, columns: np.ndarray) -> AnnData:
    """A new object with the source's values of some genes."""
    matrix = source.matrix
    if not (isinstance(matrix, np.ndarray) or sparse.issparse(matrix) or is_deferred(matrix)):
        matrix = sparse.csr_matrix(read_counts(matrix).columns(columns))
        return annotations_of(adata, X=matrix, var=source.var.iloc[columns].copy())
    return annotations_of(adata, X=matrix[:, columns].copy(), var=source.var.iloc[columns].copy())


def for_all_cells(array: Any, cells: np.ndarray, n_cells: int) -> Any:
    """`array` over the non-empty `cells`, with zeros for the others. A sparse one is a graph."""
    if len(cells) == n_cells:
        return array
    if sparse.issparse(array):
        edges = array.tocoo()
        return sparse.csr_array((edges.data, (cells[edges.row], cells[edges.col])), shape=(n_cells, n_cells))
    out = np.zeros((n_cells, *array.shape[1:]), dtype=array.dtype)
    out[cells] = array
    return out


def result_entries(
    names: keys.ResultKeys, outcome: Outcome, values: Values, columns: np.ndarray, n_cells: int
) -> Entries:
    """All of a result but its layers and its record."""
    n_features = len(values.source.var)
    obs, var, obsp = {}, {}, {}
    obsm = {names.embedding: outcome.embedding, names.niche: outcome.niche}
    if (scores := outcome.scores) is not None:
        for key, array in ((names.gain, scores.cell_gain), (names.held_out, scores.cell_held)):
            obs[key] = for_all_cells(array, values.cells, n_cells)
        by_gene: dict[str, Any] = {
            names.gain: scores.gene_gain,
            names.held_out: scores.gene_held,
            names.signal: outcome.signal,
            names.supported: well_supported(outcome.signal, scores.gene_gain, scores.gene_held),
            names.molecules: values.molecules,
        }
        for key, column in by_gene.items():
            var[key] = for_all_cells(column, values.genes, n_features)[columns]
    if (clustering := outcome.clustering) is not None:
        codes = for_all_cells(clustering.labels + 1, values.cells, n_cells) - 1
        obs[names.cluster] = pd.Categorical.from_codes(codes, [str(code) for code in range(codes.max() + 1)])
        obsm[names.graph_embedding] = clustering.embedding
        obsp[names.attention] = sparse.csr_matrix(for_all_cells(clustering.attention, values.cells, n_cells))
    obsm = {
        key: for_all_cells(np.asarray(x, np.float32), values.cells, n_cells) for key, x in obsm.items() if x is not None
    }
    return {"obs": obs, "var": var, "obsm": obsm, "obsp": obsp}


def deliver(adata: AnnData, entries: Entries, copy: bool) -> AnnData | None:
    """Write to `adata`, or to a copy that is returned."""
    target = copy_of(adata) if copy else adata
    write(target, entries)
    return target if copy else None


def write(adata: AnnData, *all_entries: Entries, replacing: keys.ResultKeys | None = None) -> None:
    """Assign the entries, after dropping what an earlier result left. An interruption puts everything back."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ImplicitModificationWarning)
        load_annotations(adata)
        if adata.is_view:
            adata.obs = adata.obs.copy()  # makes the view an object of its own, so that nothing reaches its parent
    changes: dict[tuple[str, str], Any] = dict.fromkeys(replacing.owned(adata) if replacing else [])
    changes |= {
        (slot, key): writable(value) if slot == "uns" else value
        for entries in all_entries
        for slot, items in entries.items()
        for key, value in items.items()
    }
    before = {(slot, key): getattr(adata, slot).get(key) for slot, key in changes}
    try:
        _assign(adata, changes)
    except BaseException:
        _assign(adata, before)
        raise


def _assign(adata: AnnData, changes: dict[tuple[str, str], Any]) -> None:
    for (slot, key), value in changes.items():
        if value is not None:
            getattr(adata, slot)[key] = value
        elif key in getattr(adata, slot):
            del getattr(adata, slot)[key]
