"""A few of the input's entries, kept with a result so that a plot can tell whether the input has changed since."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scimpeller._matrix.blocks import Block, Counts
from scimpeller._runtime.cluster import on_each

# Enough that some are left after an object is cut to one cell type and its variable genes.
_N_PROBES = 2000


@dataclass(frozen=True)
class Probes:
    """Entries that are not zero, by their rows and columns."""

    cells: np.ndarray
    genes: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, counts: Counts) -> "Probes":
        parts = on_each(_spread_evenly, counts.blocks, counts.cells, [_N_PROBES // len(counts.blocks) + 1])
        return cls(*map(np.concatenate, zip(*parts)))

    def to_record(self, cell_names: pd.Index, gene_names: pd.Index) -> dict[str, np.ndarray]:
        """Names outlast subsetting and sorting, and their hashes take little room."""
        cells, genes = _hashes(cell_names[self.cells]), _hashes(gene_names[self.genes])
        return {"cells": cells, "genes": genes, "values": self.values}

    @classmethod
    def from_record(cls, record: dict[str, np.ndarray], cell_names: pd.Index, gene_names: pd.Index) -> "Probes":
        """Those whose cell and gene are still there."""
        cells, genes = _find(record.get("cells", []), cell_names), _find(record.get("genes", []), gene_names)
        values = np.asarray(record.get("values", []))
        kept = (cells >= 0) & (genes >= 0) & np.isfinite(values)
        return cls(cells[kept], genes[kept], values[kept])


def _spread_evenly(block: Block, cells: slice, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    entries = np.linspace(0, len(block.values) - 1, min(number, len(block.values))).astype(int)
    genes = np.searchsorted(block.indptr, entries, side="right") - 1
    return block.cells[entries].astype(int) + cells.start, genes, block.values[entries].astype(np.float32)


def _hashes(names: pd.Index) -> np.ndarray:
    return pd.util.hash_array(np.asarray(names, dtype=object), categorize=False)


def _find(hashes: np.ndarray | list, names: pd.Index) -> np.ndarray:
    """The position of each hash's name, or -1 if it is absent or repeated."""
    unique = np.flatnonzero(~names.duplicated(keep=False))
    return np.append(unique, -1)[pd.Index(_hashes(names[unique])).get_indexer(hashes)]
