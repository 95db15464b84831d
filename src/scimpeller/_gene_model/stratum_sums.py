"""What each gene's intercepts are fitted to: its observed and expected molecules in each stratum of like cells."""

from functools import reduce

import numpy as np
from scipy import sparse

from scimpeller._gene_model.model import GeneModel
from scimpeller._matrix.blocks import Counts
from scimpeller._matrix.operations import batch_sums, drop_unmeasured, measured, unmeasured
from scimpeller._matrix.split import Split
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import spans

# A faint gene's rates are summed over about so many cells of each stratum. Its own counts are far noisier than that.
_SUMMED_CELLS = 500


def stratum_sums(
    counts: Counts,
    head: GeneModel,
    embedding: np.ndarray,
    depth: np.ndarray,
    stratum: np.ndarray,
    without: Split | None,
) -> np.ndarray:
    """2 x strata x genes: the molecules, and the head's sums over the measured entries, without intercepts."""
    sampled_depth = _sampled_depth(depth, stratum)
    return reduce(np.add, counts.by_cells(_block_sums, head, embedding, depth, sampled_depth, stratum, without))


def _sampled_depth(depth: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """Zero for most cells of a large stratum. The others stand for its whole depth."""
    whole = np.bincount(stratum, depth)
    chance = _SUMMED_CELLS * depth / np.maximum(whole, 1e-9)[stratum]
    chance[np.bincount(stratum)[stratum] <= 2 * _SUMMED_CELLS] = 1
    sampled = np.where(np.random.default_rng(0).random(len(depth)) < chance, depth / np.clip(chance, 1e-9, 1), 0)
    correction = whole / np.maximum(np.bincount(stratum, sampled), 1e-9)
    return (sampled * correction[stratum]).astype(np.float32)


def _block_sums(
    block: sparse.csc_array,
    cells: slice,
    head: GeneModel,
    embedding: np.ndarray,
    depth: np.ndarray,
    sampled_depth: np.ndarray,
    stratum: np.ndarray,
    without: Split | None,
) -> np.ndarray:
    block, n_strata = block if without is None else without.test_and_rest(block, cells)[1], stratum.max() + 1
    sums, missing = np.empty((2, n_strata, block.shape[1])), unmeasured(block)
    sums[0] = batch_sums(measured(block), stratum[cells], n_strata)
    sums[1] = np.bincount(stratum[cells], depth[cells], n_strata)[:, None]
    has_gaps = np.diff(missing.indptr) > 0
    varying, faint = head.follows | has_gaps, head.faint & ~has_gaps

    def add_up(genes: np.ndarray, weight: np.ndarray, rows: np.ndarray) -> None:
        places = stratum[cells][rows], np.arange(len(rows))
        exposure, points = sparse.csr_array((weight[rows], places), (n_strata, len(rows))), embedding[cells][rows]
        for span in spans(len(genes), max(2**18 // (len(rows) + 1), 64)):
            rates = head.rates(points, genes[span])
            if has_gaps[genes[span]].any():
                drop_unmeasured(rates, block[:, genes[span]])
            sums[1][:, genes[span]] = product(exposure, rates)

    add_up(np.flatnonzero(varying & ~faint), depth[cells], np.arange(block.shape[0]))
    add_up(np.flatnonzero(varying & faint), sampled_depth[cells], np.flatnonzero(sampled_depth[cells]))
    return sums
