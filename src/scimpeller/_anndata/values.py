"""The one path from an object's values to counts."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata import keys
from scimpeller._anndata.containers import read_counts
from scimpeller._anndata.feature_types import is_gene
from scimpeller._anndata.on_disk import loaded
from scimpeller._anndata.probes import Probes
from scimpeller._matrix.blocks import Block, Counts
from scimpeller._matrix.operations import measured
from scimpeller._matrix.panels import MIN_CELLS, MIN_GENES
from scimpeller._matrix.scale.recovery import recover_counts
from scimpeller._matrix.scale.transforms import STATED, Scale, Transform
from scimpeller._runtime.checks import check_choice
from scimpeller._runtime.cluster import replace_each

# Sums of squares of anything larger would leave float32.
_LARGEST_VALUE = 1e15


@dataclass(frozen=True)
class Source:
    """Where the values are."""

    matrix: Any
    var: pd.DataFrame
    name: str
    stated_scale: str | None = None
    is_cleaned: bool = False  # of spillover, which takes so many single molecules that the rest could pass for reads


@dataclass(frozen=True)
class Values:
    """The counts of the cells and genes that have any, and the way back to the source."""

    source: Source
    counts: Counts
    cells: np.ndarray
    genes: np.ndarray
    scale: Scale
    step: np.ndarray  # each kept cell's linear value of one count
    total: np.ndarray
    n_stored: np.ndarray
    n_missing: np.ndarray  # of each kept gene
    others: np.ndarray  # features that are not genes
    other_values: sparse.csc_array
    molecules: np.ndarray  # of each kept gene; NaN where the values hold none
    probes: Probes


def check_type(adata: object) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(
            f"Expected an AnnData, not {type(adata).__name__}. Of a MuData pass one modality, as in mdata['rna']; "
            "of a SpatialData one table, as in sdata['table']."
        )


def locate(adata: AnnData, layer: str | None, use_raw: bool, scale: str | None = None) -> Source:
    """Find the values, without reading them."""
    check_type(adata)
    check_choice("scale", scale, (None, *STATED))
    if use_raw:
        if layer is not None:
            raise ValueError("Pass layer or use_raw, not both.")
        if adata.raw is None:
            raise ValueError("use_raw=True, but adata.raw is not set. Leave use_raw out to use adata.X.")
        source = Source(adata.raw.X, loaded(adata.raw.var), "raw", scale)
    elif layer is None:
        source = Source(adata.X, loaded(adata.var), "X", scale)
    elif layer not in adata.layers:
        raise keys.missing_key("layer", layer, "layers", adata.layers)
    elif _is_imputed(adata, layer):
        raise ValueError(f"layers[{layer!r}] is already imputed. Pass the layer with the observed counts.")
    else:
        source = Source(
            adata.layers[layer], loaded(adata.var), f"layers[{layer!r}]", scale, keys.is_cleaned(adata, layer)
        )
    if source.matrix is None or 0 in source.matrix.shape:
        raise ValueError(f"adata.{source.name} is empty. {_where_else(adata, source)}")
    return source


def read_values(adata: AnnData, source: Source, keep_reads: bool = False) -> Values:
    """With `keep_reads`, for work that splits no molecules, reads are not turned into molecules."""
    modelled, counts = is_gene(source.var), read_counts(source.matrix)
    probes = Probes.of(counts)
    others, other_values = np.flatnonzero(~modelled), sparse.csc_array((counts.n_cells, 0), dtype=np.float32)
    if len(others):
        (other_values,) = counts.by_genes(lambda columns, genes: measured(columns), [others])
        if np.isinf(other_values.data).any():
            raise ValueError(f"adata.{source.name} holds infinite values in features that are not genes.")
        counts = _subset(counts, np.ones(counts.n_cells, dtype=bool), modelled)

    n_detected, n_fractions, gene_detected, flags = zip(*counts.by_cells(_check_block))
    negative, infinite, any_nan = np.any(flags, axis=0)
    has_cell, has_gene = np.concatenate(n_detected) > 0, np.sum(gene_detected, axis=0) > 0
    if negative or infinite:
        cause = "negative values, as scaled or regressed data does" if negative else "infinite or huge values"
        raise ValueError(f"adata.{source.name} holds {cause}. {_where_else(adata, source)}")
    if any_nan and not has_cell.any():
        raise ValueError(
            f"Every stored value of adata.{source.name} is NaN, which normalize_total does to data with unmeasured "
            "genes. Impute the counts first, and normalise afterwards."
        )
    if has_cell.sum() < MIN_CELLS or has_gene.sum() < MIN_GENES:
        raise ValueError(
            f"adata.{source.name} is empty or too small: {has_cell.sum()} cells and {has_gene.sum()} genes have "
            f"counts, and at least {MIN_CELLS} and {MIN_GENES} must. {_where_else(adata, source)}"
        )
    counts = _subset(counts, has_cell, has_gene)
    whole_cells = np.concatenate(n_fractions)[has_cell] == 0
    stated = source.stated_scale or ("counts" if source.is_cleaned and whole_cells.all() else None)
    try:
        scale, step = recover_counts(counts, whole_cells, stated, hinted_log(adata, source), keep_reads)
    except ValueError as error:
        raise ValueError(f"Cannot use adata.{source.name}. {error} {_where_else(adata, source)}") from None
    total, n_stored, n_missing, molecules = zip(*counts.by_cells(_totals))
    cells, genes = np.flatnonzero(has_cell), np.flatnonzero(modelled)[has_gene]
    sums = np.concatenate(total), np.concatenate(n_stored), np.sum(n_missing, axis=0)
    gene_molecules = np.full(len(genes), np.nan) if scale.kind == "continuous" else np.sum(molecules, axis=0)
    return Values(source, counts, cells, genes, scale, step, *sums, others, other_values, gene_molecules, probes)


def hinted_log(adata: AnnData, source: Source) -> Transform | None:
    """What scanpy noted about X. It says nothing of a layer or of raw."""
    hint = adata.uns.get(keys.LOG1P)
    return None if hint is None or source.name != "X" else Transform((float(np.log(hint.get("base") or np.e)),))


def _check_block(block: sparse.csc_array, cells: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[bool]]:
    """Each cell's detected genes and fractional values, each gene's cells, and flags: negative, infinite, NaN."""
    known, n_cells = measured(block), block.shape[0]
    flags = [known.data.min(initial=0) < 0, known.data.max(initial=0) > _LARGEST_VALUE, known is not block]
    n_fractions = np.bincount(known.indices[known.data != np.rint(known.data)], minlength=n_cells)
    return np.bincount(known.indices, minlength=n_cells), n_fractions, np.diff(known.indptr).astype(np.int64), flags


def _totals(block: sparse.csc_array, cells: slice) -> tuple[np.ndarray, ...]:
    """Each cell's molecules and stored entries, and each gene's unmeasured cells and molecules."""
    known, n_cells = measured(block), block.shape[0]
    n_missing = np.diff(block.indptr - known.indptr).astype(np.int64)
    total, n_stored = np.bincount(known.indices, known.data, n_cells), np.bincount(block.indices, minlength=n_cells)
    return total, n_stored, n_missing, known.sum(0).astype(float)


def _subset(counts: Counts, cells: np.ndarray, genes: np.ndarray) -> Counts:
    """It uses `counts` up."""
    if cells.all() and genes.all():
        return counts
    kept = [cells[rows] for rows in counts.cells]
    replace_each(partial(_cut, genes=np.flatnonzero(genes)), counts.blocks, kept)
    bounds = np.cumsum([0, *(rows.sum() for rows in kept if rows.any())]).tolist()
    blocks = [block for block, rows in zip(counts.blocks, kept) if rows.any()]
    return Counts(blocks, [slice(*pair) for pair in pairwise(bounds)], int(genes.sum()))


def _cut(block: Block, cells: np.ndarray, genes: np.ndarray) -> Block:
    return block.columns(genes) if cells.all() else Block.of(block.columns(genes).matrix()[cells])


def _is_imputed(adata: AnnData, layer: str) -> bool:
    return keys.is_result(adata, layer) or keys.is_result(adata, layer.removesuffix("_sd"))


def other_sources(adata: AnnData, source: Source) -> dict[str, Source]:
    """The other places that may hold observed values, by the argument that names each."""
    var = loaded(adata.var)
    places = {
        f"layer={name!r}": Source(matrix, var, f"layers[{name!r}]", None, keys.is_cleaned(adata, name))
        for name, matrix in adata.layers.items()
        if name and not _is_imputed(adata, name)
    }
    places["layer=None"] = Source(adata.X, var, "X")
    if adata.raw is not None:
        places["use_raw=True"] = Source(adata.raw.X, loaded(adata.raw.var), "raw")
    return {name: place for name, place in places.items() if place.name != source.name and place.matrix is not None}


def _where_else(adata: AnnData, source: Source) -> str:
    """Advice that names the places whose first cells hold usable values."""
    usable = []
    for argument, place in other_sources(adata, source).items():
        if 0 not in place.matrix.shape:
            detected, _, _, (negative, infinite, *_) = next(read_counts(place.matrix[:200]).by_cells(_check_block))
            usable += [argument] if detected.any() and not negative and not infinite else []
    return f"Try {' or '.join(usable)}." if usable else "Pass raw or log-normalised counts."
