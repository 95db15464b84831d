"""The values that a result was made from, although the object may have been normalised or scaled since."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from anndata import AnnData

from scimpeller._anndata.containers import dense_columns
from scimpeller._anndata.probes import Probes
from scimpeller._anndata.results import for_all_cells, output_columns
from scimpeller._anndata.values import Source, hinted_log, other_sources, read_values

# From the columns of a source to cells x genes values.
Reader = Callable[[np.ndarray], np.ndarray]
_CHECKED_GENES = 8


def observed_values(adata: AnnData, record: dict[str, Any], genes: Sequence[str]) -> np.ndarray:
    """Cells x genes, as the run read them."""
    original = _original_place(adata, record)
    for source, reader in _candidates(adata, record, original):
        if not set(genes) <= set(source.var.index):
            continue
        probes = Probes.from_record(record.get("probes", {}), adata.obs_names, source.var.index)
        if len(probes.values) and not _agrees(probes, reader):
            continue
        values = reader(output_columns(adata, source, genes))
        # Without probes, another layer cannot be known to be the input, and the input itself only by its looks.
        if len(probes.values) or (source is original and _looks_right(values, record)):
            return values
    raise ValueError(
        f"adata.{original.name} no longer holds the values that were imputed ({record['input']['scale']}), so they "
        "cannot be drawn as observed. It may have been scaled since. Put those values back, or keep them in a layer "
        "or in raw before you scale."
    )


def _original_place(adata: AnnData, record: dict[str, Any]) -> Source:
    """An object that was made by `genes=` has the values in X, wherever they came from."""
    layer = record["params"].get("layer")
    if record["params"]["use_raw"] and adata.raw is not None:
        return Source(adata.raw.X, adata.raw.var, "raw")
    if layer is not None and layer in adata.layers:
        return Source(adata.layers[layer], adata.var, f"layers[{layer!r}]")
    return Source(adata.X, adata.var, "X")


def _candidates(adata: AnnData, record: dict[str, Any], original: Source) -> Iterator[tuple[Source, Reader]]:
    """Each place as it is; and then with what may have been done to it undone."""
    # A layer that was cleaned of spillover agrees with the counts in most entries, and is not them.
    others = [source for source in other_sources(adata, original).values() if not source.is_cleaned]
    sources = [source for source in (original, *others) if source.matrix is not None]
    was_counts = record["input"]["scale"] == "counts"
    log = None if was_counts or record["input"].get("log_base") else hinted_log(adata, original)
    if log is not None:
        yield original, lambda columns: log.undo(dense_columns(original.matrix, columns))
    for source in sources:
        yield source, partial(dense_columns, source.matrix)
    for source in sources if was_counts else []:
        with suppress(ValueError):  # no counts lie behind it
            yield source, _recovered_counts(adata, source)


def _recovered_counts(adata: AnnData, source: Source) -> Reader:
    values = read_values(adata, source)

    def reader(columns: np.ndarray) -> np.ndarray:
        out, found = np.zeros((adata.n_obs, len(columns)), np.float32), np.isin(columns, values.genes)
        (counts,) = values.counts.by_genes(lambda part, _: part, [np.searchsorted(values.genes, columns[found])])
        out[:, found] = for_all_cells(counts.toarray(), values.cells, adata.n_obs)
        out[:, np.isin(columns, values.others)] = np.nan  # antibodies and controls are not recovered
        return out

    return reader


def _agrees(probes: Probes, reader: Reader) -> bool:
    """In the few genes with most probes, since each costs a column."""
    genes = np.argsort(-np.bincount(probes.genes), kind="stable")[: min(_CHECKED_GENES, len(set(probes.genes)))]
    probe, column = np.nonzero(probes.genes[:, None] == genes)
    found = reader(genes)[probes.cells[probe], column]
    return bool(np.mean(np.isclose(found, probes.values[probe], rtol=1e-3) | np.isnan(found)) > 0.9)


def _looks_right(values: np.ndarray, record: dict[str, Any]) -> bool:
    known = values[np.isfinite(values) & (values != 0)]
    whole = known == np.rint(known)
    if record["input"]["scale"] == "counts" and not whole.all():
        return False
    if record["input"].get("log_base") and len(known) and whole.all():
        return False
    return bool((known > 0).all())
