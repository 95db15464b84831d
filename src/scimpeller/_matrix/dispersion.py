"""Each gene's negative binomial dispersion, for splitting overdispersed counts."""

import numpy as np
from scipy import sparse

from scimpeller._matrix.blocks import Counts, gene_panels
from scimpeller._matrix.operations import batch_sums, measured, unmeasured, with_data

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
