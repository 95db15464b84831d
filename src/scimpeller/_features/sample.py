"""The bounded sample of cells that a model is trained on."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._graphs.adjacency import induced
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured, with_data

# Training on more cells, or on more stored counts, gains about 1% in accuracy at twice the time.
MAX_CELLS = 24_000
_MAX_ENTRIES = 12e6
_MIN_CELLS = 3000  # however deep they are
# The share of the sample that goes to the most unusual cells, so that a rare type is in it.
_UNUSUAL = 0.04
# Cells in a patch of tissue: enough that most keep their neighbours.
_PATCH = 150
# A cell with under this share of a deep cell's molecules is nearly empty.
_NEARLY_EMPTY = 1 / 30
# The sample has at most this many of those for each other cell: enough to learn what to do with them.
_EMPTY_FOR_EACH_CELL = 0.2


@dataclass(frozen=True)
class Cells:
    """Cells with their surroundings: all of the data, or the sample."""

    batch: np.ndarray
    reference: np.ndarray  # whether a cell can be an expression neighbour
    spatial_graph: sparse.csr_array | None
    touching: sparse.csr_array | None
    fixed_gene_graph: sparse.csr_array | None

    @classmethod
    def of(cls, data: Data, reference: np.ndarray) -> "Cells":
        return cls(data.batch, reference, data.spatial_graph, data.touching, data.fixed_gene_graph)

    def sampled(self) -> "Cells":
        """The reference cells alone."""
        kept, graphs = np.flatnonzero(self.reference), (self.spatial_graph, self.touching, self.fixed_gene_graph)
        spatial, touching, fixed = (None if graph is None else induced(graph, kept) for graph in graphs)
        return Cells(self.batch[kept], self.reference[kept], spatial, touching, fixed)


def sample_size(n_stored: np.ndarray, most: int) -> int:
    """How many cells with so many stored counts each can be trained on."""
    return int(np.clip(_MAX_ENTRIES / n_stored.mean(), min(_MIN_CELLS, most), most))


def choose_cells(data: Data, seed: int, most: int = MAX_CELLS) -> Cells:
    """All cells if they are few; otherwise unusual ones, and patches of every batch. Few are nearly empty."""
    rng, graph = np.random.default_rng(seed), data.spatial_graph
    eligible = _without_empty_crowd(data.total, data.batch, rng)
    budget = sample_size(data.n_stored[eligible], most)
    if eligible.sum() <= budget:
        return Cells.of(data, eligible)
    chosen = np.zeros(data.n_cells, dtype=bool)
    chosen[np.argsort(np.where(eligible, -_surprise(data), np.inf))[: int(_UNUSUAL * budget)]] = True
    if graph is not None:
        chosen[graph[np.flatnonzero(chosen)].indices[: budget // 4]] = True
    sizes, n_eligible = np.bincount(data.batch), np.bincount(data.batch, eligible)
    quota = (budget - chosen.sum()) * np.sqrt(n_eligible) / np.sqrt(n_eligible).sum()
    order = np.lexsort([rng.random(data.n_cells), _steps_from_seeds(data, eligible, quota, rng), ~eligible, data.batch])
    for start, size, wanted in zip(np.cumsum(sizes) - sizes, n_eligible, quota):
        chosen[order[start : start + int(min(size, wanted + 1))]] = True
    return Cells.of(data, chosen)


def _without_empty_crowd(total: np.ndarray, batch: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All cells, but for a crowd of nearly empty ones: such droplets or spots would set every median and scale.

    A deep cell is the last of those that hold a tenth of all molecules, and is not among the first few.
    """
    ranked = np.sort(total)[::-1]
    deep = ranked[max(np.searchsorted(np.cumsum(ranked), 0.1 * ranked.sum()), min(50, len(total) // 2))]
    eligible = total >= _NEARLY_EMPTY * deep
    n_allowed, empty = _EMPTY_FOR_EACH_CELL * eligible.sum(), np.flatnonzero(~eligible)
    if len(empty) <= n_allowed:
        return np.ones(len(total), dtype=bool)
    # A batch of nothing else still needs cells to find neighbours among.
    chance = np.maximum(n_allowed / len(empty), (50 - np.bincount(batch, eligible)) / np.bincount(batch))
    eligible[empty] = rng.random(len(empty)) < chance[batch[empty]]
    return eligible


def _steps_from_seeds(data: Data, eligible: np.ndarray, quota: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each cell's distance in the spatial graph from the nearest of a few random cells, up to a limit."""
    steps = np.full(data.n_cells, 16)
    if data.spatial_graph is not None:
        chance = quota / _PATCH / np.maximum(np.bincount(data.batch, eligible), 1)
        front = np.flatnonzero(eligible & (rng.random(data.n_cells) < chance[data.batch]))
        for step in range(12):
            steps[front] = step
            front = np.unique(data.spatial_graph[front].indices)
            front = front[steps[front] > step]
    return steps


def _surprise(data: Data) -> np.ndarray:
    """How rare a cell's detected genes are, in standard deviations above the cells that detect about as many."""
    detected = np.sum(list(data.counts.by_cells(_detections)), axis=0)
    rarity = np.concatenate(list(data.counts.by_cells(_summed, -np.log(np.maximum(detected, 1) / data.n_cells))))
    rarity /= data.n_stored
    out = np.zeros(data.n_cells)
    for peers in np.array_split(np.argsort(data.n_stored, kind="stable"), 32):
        out[peers] = (rarity[peers] - rarity[peers].mean()) / (rarity[peers].std() + 1e-9)
    return out


def _detections(block: sparse.csc_array, cells: slice) -> np.ndarray:
    return np.diff(measured(block).indptr).astype(np.int64)


def _summed(block: sparse.csc_array, cells: slice, rarity: np.ndarray) -> np.ndarray:
    return with_data(block, (block.data > 0).astype(np.float32)) @ rarity.astype(np.float32)
