"""Splitting counts into two parts that are independent even where the counts are overdispersed."""

import numpy as np
from scipy import sparse

from scimpeller._counts.blocks import Counts, gene_panels
from scimpeller._counts.matrix import batch_sums, measured, unmeasured, with_data
from scimpeller._counts.split import EXACT_UP_TO
from scimpeller._runtime.jit import kernel, normal, stream, uniform
from scimpeller._runtime.products import plain

_GROUPS_AN_OCTAVE = 2


def dispersions(counts: Counts, depth: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Each gene's negative binomial dispersion (variance = mean + dispersion * mean^2) around its batch's share.

    It is the value at which the Pearson residuals have unit variance, and zero if they have less under Poisson. Cells
    of one batch and like depth share their weight, so that the zeros need not be visited.
    """
    octave = np.floor(_GROUPS_AN_OCTAVE * np.log2(depth / depth.min())).astype(int)
    _, first, group = np.unique(batch * (octave.max() + 1) + octave, return_index=True, return_inverse=True)
    panels = gene_panels(np.arange(counts.n_genes), counts.n_cells)
    return np.concatenate(list(counts.by_genes(_dispersions, panels, depth.astype(np.float32), group, batch[first])))


def _dispersions(
    counts: sparse.csc_array, genes: np.ndarray, depth: np.ndarray, group: np.ndarray, batch: np.ndarray
) -> np.ndarray:
    """`batch` is that of each group. The sums are groups x genes, over the measured entries."""
    known, missing = measured(counts), unmeasured(counts)

    def stored(matrix: sparse.csc_array, values: np.ndarray) -> np.ndarray:
        return batch_sums(with_data(matrix, values), group, len(batch))

    def everywhere(values: np.ndarray) -> np.ndarray:
        return np.maximum(np.bincount(group, values)[:, None] - stored(missing, values[missing.indices]), 0)

    exposure, starts = everywhere(depth), np.searchsorted(batch, np.arange(batch[-1] + 1))
    share = np.add.reduceat(stored(known, known.data), starts) / np.maximum(np.add.reduceat(exposure, starts), 1e-9)
    share = share[batch]
    scale = share**2 * everywhere(depth**2)
    excess = stored(known, known.data**2) - 2 * share * stored(known, known.data * depth[known.indices])
    excess += scale - share * exposure
    expected, dispersion = share * (np.bincount(group, depth) / np.bincount(group))[:, None], np.zeros(len(genes))
    for _ in range(4):
        weight = 1 / np.square(1 + dispersion * expected)
        dispersion = np.maximum((weight * excess).sum(0) / np.maximum((weight * scale).sum(0), 1e-12), 0)
    return dispersion.astype(np.float32)


def thin(block: sparse.csc_array, first_cell: int, share: float, dispersion: np.ndarray, seed: int) -> sparse.csc_array:
    """The part that takes `share` of the molecules: beta-binomial by each gene's `dispersion`, binomial where it is 0.

    A negative binomial count is a sum of two independent ones, and this draws the first given the sum. The draw is
    keyed on (seed, cell, gene).
    """
    part = block.data.astype(np.float32)
    _thin(*plain(block)[:2], first_cell, float(share), dispersion.astype(float), seed, part)
    return with_data(block, part)


@kernel
def _thin(
    indptr: np.ndarray,
    indices: np.ndarray,
    first_cell: int,
    share: float,
    dispersion: np.ndarray,
    seed: int,
    data: np.ndarray,
) -> None:
    """Polya's urn: each molecule that a part takes draws the next ones to it."""
    for gene in range(len(dispersion)):
        gene_key, pull = stream(seed, gene), dispersion[gene]
        for entry in range(indptr[gene], indptr[gene + 1]):
            if not data[entry] > 0:
                continue
            key, whole, taken = stream(gene_key, first_cell + indices[entry]), int(data[entry]), 0.0
            drawn = min(whole, EXACT_UP_TO)
            for molecule in range(drawn):
                taken += uniform(key, molecule) * (1 + pull * molecule) < share + pull * taken
            chance, left = (share + pull * taken) / (1 + pull * drawn), float(whole - drawn)
            if left:
                variance = left * chance * (1 - chance) * (1 + pull * whole) / (1 + pull * (drawn + 1))
                taken += min(max(np.floor(left * chance + normal(key, drawn) * np.sqrt(variance) + 0.5), 0.0), left)
            data[entry] = taken + (data[entry] - whole) * (uniform(key, 4 * EXACT_UP_TO) < chance)
