"""The training sample, dealt into its parts."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._counts.matrix import batch_sums, measured, unmeasured, with_data
from scimpeller._counts.scores import Targets
from scimpeller._counts.split import FOLD, N_FOLDS, STOP, TEST, Split
from scimpeller._pipeline.data import Data
from scimpeller._pipeline.sample import Cells
from scimpeller._runtime.workers import run, spans


@dataclass(frozen=True)
class Folds:
    """`train` is the sum of the `folds`. Entries that were not measured hold no molecules, and are in `missing`."""

    folds: Targets
    train: sparse.csc_array
    stop: sparse.csc_array
    test: Targets
    missing: sparse.csc_array

    @property
    def depth(self) -> np.ndarray:
        return self.folds.depth.sum(0)

    def set_aside(self) -> Targets:
        """The test and stopping shares together."""
        depth = self.test.depth * np.float32((TEST + STOP) / TEST)
        return Targets([self.test.counts[0] + self.stop], depth, self.test.batch, self.test.n_batches)

    def filled(self, parts: Targets) -> Targets:
        """`parts` with each missing entry at its gene's mean, where it pulls no statistic either way."""
        if not self.missing.nnz:
            return parts
        depth = parts.depth.sum(0)
        lost = batch_sums(with_data(self.missing, depth[self.missing.indices]), parts.batch, parts.n_batches)
        share = parts.totals / np.maximum(np.bincount(parts.batch, depth, parts.n_batches)[:, None] - lost, 1)
        cell, gene = self.missing.indices, np.repeat(np.arange(share.shape[1]), np.diff(self.missing.indptr))
        gaps = share[parts.batch[cell], gene].astype(np.float32)
        counts = [part + with_data(self.missing, gaps * size[cell]) for part, size in zip(parts.counts, parts.depth)]
        return Targets(counts, parts.depth, parts.batch, parts.n_batches)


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

    def targets(parts: list[sparse.csc_array], share: float) -> Targets:
        depth = np.stack([split.depth(part @ common, share, whole) for part in parts])
        return Targets(parts, depth, data.batch[rows], data.n_batches)

    return Folds(targets(folds, FOLD), train, stop, targets([test], TEST), missing)


def total_of(parts: list[sparse.csc_array]) -> sparse.csc_array:
    return sum(parts[1:], parts[0])
