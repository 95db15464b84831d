"""The training sample, dealt into its parts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from scimpeller._features.sample import Cells
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import batch_sums, by_batch, measured, unmeasured, with_data
from scimpeller._matrix.split import FOLD, N_FOLDS, STOP, TEST, Split
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import run, spans


@dataclass(frozen=True)
class HeldOutCounts:
    """Parts of the molecules, each to be predicted from an embedding that has not seen it."""

    counts: list[sparse.csc_array]  # cells x genes, for each part
    depth: np.ndarray  # parts x cells
    batch: np.ndarray
    n_batches: int

    @cached_property
    def totals(self) -> np.ndarray:
        """Batches x genes."""
        return np.sum([batch_sums(part, self.batch, self.n_batches) for part in self.counts], axis=0)

    def centred(self, embedding: np.ndarray) -> np.ndarray:
        """`embedding` (parts x cells x directions) less its mean over the molecules of each batch."""
        weights = np.stack([by_batch(depth, self.batch, self.n_batches) for depth in self.depth])
        sums = (weights.transpose(0, 2, 1) @ embedding).sum(0)
        return embedding - (sums / np.maximum(weights.sum((0, 1)), 1e-9)[:, None])[self.batch]

    def sums(self, embedding: np.ndarray) -> np.ndarray:
        """Genes x directions: the embedding summed over each gene's molecules."""
        return np.sum([product(part.T, values) for part, values in zip(self.counts, embedding)], axis=0, dtype=float)


@dataclass(frozen=True)
class Folds:
    """`train` is the sum of the `folds`. Entries that were not measured hold no molecules, and are in `missing`."""

    folds: HeldOutCounts
    train: sparse.csc_array
    stop: sparse.csc_array
    test: HeldOutCounts
    missing: sparse.csc_array

    @property
    def depth(self) -> np.ndarray:
        return self.folds.depth.sum(0)

    @cached_property
    def filled_folds(self) -> HeldOutCounts:
        return self.filled(self.folds)

    def set_aside(self) -> HeldOutCounts:
        """The test and stopping shares together."""
        depth = self.test.depth * np.float32((TEST + STOP) / TEST)
        return HeldOutCounts([self.test.counts[0] + self.stop], depth, self.test.batch, self.test.n_batches)

    def filled(self, parts: HeldOutCounts) -> HeldOutCounts:
        """`parts` with each missing entry at its gene's mean, where it pulls no statistic either way."""
        if not self.missing.nnz:
            return parts
        depth = parts.depth.sum(0)
        lost = batch_sums(with_data(self.missing, depth[self.missing.indices]), parts.batch, parts.n_batches)
        share = parts.totals / np.maximum(np.bincount(parts.batch, depth, parts.n_batches)[:, None] - lost, 1)
        cell, gene = self.missing.indices, np.repeat(np.arange(share.shape[1]), np.diff(self.missing.indptr))
        gaps = share[parts.batch[cell], gene].astype(np.float32)
        counts = [part + with_data(self.missing, gaps * size[cell]) for part, size in zip(parts.counts, parts.depth)]
        return HeldOutCounts(counts, parts.depth, parts.batch, parts.n_batches)


def deal_sample(data: Data, cells: Cells, split: Split) -> Folds:
    rows = np.flatnonzero(cells.reference)
    counts = data.counts.rows(rows)
    missing, counts = unmeasured(counts), measured(counts)

    def deal(genes: slice) -> list[sparse.csc_array]:
        panel = counts[:, genes]
        test, stop, *folds = split.deal(
            panel, rows, np.arange(genes.start, genes.stop), (TEST, STOP, *[FOLD] * N_FOLDS)
        )
        return [test, stop, total_of(folds), *folds]

    panels = run(deal, spans(data.n_genes, max(data.n_genes * 2**18 // max(counts.nnz, 1), 1)))
    test, stop, train, *folds = run(lambda part: sparse.hstack(part, format="csc"), zip(*panels))
    common = data.common.astype(np.float32)
    whole = counts @ common

    def targets(parts: list[sparse.csc_array], share: float) -> HeldOutCounts:
        depth = np.stack([split.depth(part @ common, share, whole) for part in parts])
        return HeldOutCounts(parts, depth, data.batch[rows], data.n_batches)

    return Folds(targets(folds, FOLD), train, stop, targets([test], TEST), missing)


def total_of(parts: list[sparse.csc_array]) -> sparse.csc_array:
    return sum(parts[1:], parts[0])
