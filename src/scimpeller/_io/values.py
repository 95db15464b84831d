"""The one path from an object's values to counts."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scimpeller._counts.blocks import Block, Counts
from scimpeller._counts.matrix import measured
from scimpeller._counts.scale import MISFITS, UNTESTED, Scale, recognise, recover
from scimpeller._io import keys
from scimpeller._io.containers import read_counts
from scimpeller._runtime.cluster import on_each, replace_each

MIN_CELLS, MIN_GENES = 10, 3
_GENE_TYPES = {"gene expression", "gene", "rna", "gex", "nan", "none", "<na>", ""}


@dataclass(frozen=True)
class Source:
    """Where the values are."""

    matrix: Any
    var: pd.DataFrame
    name: str


@dataclass(frozen=True)
class Values:
    """The counts of the cells and genes that have any, and the way back to the source."""

    source: Source
    counts: Counts
    cells: np.ndarray
    genes: np.ndarray
    scale: Scale
    step: np.ndarray  # each kept cell's un-logged value of one count
    total: np.ndarray
    n_stored: np.ndarray
    n_missing: np.ndarray  # of each kept gene
    others: np.ndarray  # features that are not genes
    other_values: sparse.csc_array


def check_type(adata: object) -> None:
    if not isinstance(adata, AnnData):
        raise TypeError(
            f"Expected an AnnData, not {type(adata).__name__}. Of a MuData pass one modality, as in mdata['rna']; "
            "of a SpatialData one table, as in sdata['table']."
        )


def locate(adata: AnnData, layer: str | None, use_raw: bool) -> Source:
    """Find the values, without reading them."""
    check_type(adata)
    if use_raw:
        if layer is not None:
            raise ValueError("Pass layer or use_raw, not both.")
        if adata.raw is None:
            raise ValueError("use_raw=True, but adata.raw is not set. Leave use_raw out to use adata.X.")
        source = Source(adata.raw.X, adata.raw.var, "raw")
    elif layer is None:
        source = Source(adata.X, adata.var, "X")
    elif layer not in adata.layers:
        raise keys.missing_key("layer", layer, "layers", adata.layers)
    elif _is_imputed(adata, layer):
        raise ValueError(f"layers[{layer!r}] is already imputed. Pass the layer with the observed counts.")
    else:
        source = Source(adata.layers[layer], adata.var, f"layers[{layer!r}]")
    if source.matrix is None or 0 in source.matrix.shape:
        raise ValueError(f"adata.{source.name} is empty. Pass an object with counts, or name their layer.")
    return source


def read_values(adata: AnnData, source: Source) -> Values:
    is_gene, counts = _is_gene(source.var), read_counts(source.matrix)
    others, other_values = np.flatnonzero(~is_gene), sparse.csc_array((counts.n_cells, 0), dtype=np.float32)
    if len(others):
        (other_values,) = counts.by_genes(lambda columns, genes: measured(columns), [others])
        counts = _subset(counts, np.ones(counts.n_cells, dtype=bool), is_gene)

    n_detected, gene_detected, flags = zip(*counts.by_cells(_survey))
    negative, infinite, fractional, any_nan = np.any(flags, axis=0)
    has_cell, has_gene = np.concatenate(n_detected) > 0, np.sum(gene_detected, axis=0) > 0
    if negative or infinite:
        cause = "negative values, as scaled or regressed data does" if negative else "infinite values"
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
    scale, step = Scale(), np.ones(counts.n_cells, dtype=np.float32)
    if fractional:
        scale, step = _undo_scale(adata, source, counts)
    total, n_stored, n_missing = zip(*counts.by_cells(_totals))
    cells, genes = np.flatnonzero(has_cell), np.flatnonzero(is_gene)[has_gene]
    sums = np.concatenate(total), np.concatenate(n_stored), np.sum(n_missing, axis=0)
    return Values(source, counts, cells, genes, scale, step, *sums, others, other_values)


def _undo_scale(adata: AnnData, source: Source, counts: Counts) -> tuple[Scale, np.ndarray]:
    """Turn the values into counts in place, and return their scale and each cell's step."""
    sample = measured(counts.rows(np.unique(np.linspace(0, counts.n_cells - 1, 300).astype(int)))).tocsr()
    hint = adata.uns.get(keys.LOG1P)
    base = None if hint is None else float(np.log(hint.get("base") or np.e))
    try:
        scale = recognise(sample, getattr(source.matrix, "dtype", None) == np.float16, base)
    except ValueError as error:
        raise ValueError(f"Cannot use adata.{source.name}. {error} {_where_else(adata, source)}") from None
    replace_each(partial(_recover, scale=scale), counts.blocks)
    step, verdict = map(np.concatenate, zip(*on_each(lambda parts, cells: parts[1:], counts.blocks, counts.cells)))
    if (verdict == MISFITS).sum() > 0.02 * (verdict != UNTESTED).sum():
        raise ValueError(
            f"Most cells of adata.{source.name} hold {scale.describe()}, but {(verdict == MISFITS).sum()} do not: "
            f"objects on different scales were joined, or values were changed. {_where_else(adata, source)}"
        )
    replace_each(lambda parts: parts[0], counts.blocks)
    return scale, step


def _recover(block: Block, scale: Scale) -> tuple[Block, np.ndarray, np.ndarray]:
    counts, step, verdict = recover(block.matrix().tocsr(), scale)
    return Block.of(counts.tocsc()), step, verdict


def _survey(block: sparse.csc_array, cells: slice) -> tuple[np.ndarray, np.ndarray, list[bool]]:
    known = measured(block)
    data = known.data
    flags = [(data < 0).any(), np.isinf(data).any(), (data != np.rint(data)).any(), known is not block]
    return np.bincount(known.indices, minlength=block.shape[0]), np.diff(known.indptr).astype(np.int64), flags


def _totals(block: sparse.csc_array, cells: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    known, n_cells = measured(block), block.shape[0]
    n_missing = np.diff(block.indptr - known.indptr).astype(np.int64)
    return np.bincount(known.indices, known.data, n_cells), np.bincount(block.indices, minlength=n_cells), n_missing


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


def _is_gene(var: pd.DataFrame) -> np.ndarray:
    """Where some features are flagged as genes, those flagged as anything else are not."""
    if keys.FEATURE_TYPES not in var:
        return np.ones(len(var), dtype=bool)
    is_gene = np.array([str(kind).lower() in _GENE_TYPES for kind in var[keys.FEATURE_TYPES]])
    return is_gene if is_gene.any() else ~is_gene


def _is_imputed(adata: AnnData, layer: str) -> bool:
    return keys.is_result(adata, layer) or keys.is_result(adata, layer.removesuffix("_sd"))


def _where_else(adata: AnnData, source: Source) -> str:
    """Advice that names the places whose first cells hold usable values."""
    places = {
        f"layer={name!r}": (f"layers[{name!r}]", matrix)
        for name, matrix in adata.layers.items()
        if name and not _is_imputed(adata, name)
    }
    places["layer=None"] = "X", adata.X
    if adata.raw is not None:
        places["use_raw=True"] = "raw", adata.raw.X
    usable = []
    for argument, (name, matrix) in places.items():
        if name != source.name and matrix is not None:
            detected, _, (negative, infinite, *_) = next(read_counts(matrix[:200]).by_cells(_survey))
            usable += [argument] if detected.any() and not negative and not infinite else []
    return f"Try {' or '.join(usable)}." if usable else "Pass raw or log-normalised counts."
