"""One scale for both sides. Standardising each gene within its own data removes most platform effects."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._graphs.neighbors import nearest_among, unit_rows

_NEIGHBORS = 30
_DIMENSIONS = 32
# What a reference cell counts for if no cell of the panel is like it, where the average cell counts 1.
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True)
class Alignment:
    mean: np.ndarray  # of the panel's shared roots
    scale: np.ndarray  # 1 / sqrt(sd * typical_sd)
    typical_sd: float
    reference: np.ndarray  # reference cells x shared genes, aligned
    neighbors: sparse.csr_array  # sampled panel cells x reference cells: averages over the nearest
    popularity: np.ndarray  # how often a reference cell is among those, plus the least weight

    def aligned(self, roots: np.ndarray) -> np.ndarray:
        return (roots - self.mean) * self.scale


def align(roots: np.ndarray, reference_counts: np.ndarray) -> Alignment:
    """From a sample of the panel's shared `roots`, and the reference's counts of the same genes."""
    theirs = np.sqrt(reference_counts / np.maximum(reference_counts.sum(1, keepdims=True), 1e-9))
    mean, sd = roots.mean(0), roots.std(0) + 1e-9
    # Halfway to unit variance, so that genes that the panel sees well lead.
    importance = np.sqrt(sd / sd.mean())

    def standardised(weight: np.ndarray) -> np.ndarray:
        centred = theirs - np.average(theirs, axis=0, weights=weight)
        return (centred * importance / np.sqrt(np.average(centred**2, axis=0, weights=weight) + 1e-12)).astype(
            np.float32
        )

    neighbors = nearest_reference_cells((roots - mean) * importance / sd, standardised(np.ones(len(theirs))))
    popularity = neighbors.sum(0) * len(theirs) / len(roots) + _LEAST_WEIGHT
    # Standardised again with the panel's mix of types.
    return Alignment(mean, importance / sd, float(sd.mean()), standardised(popularity), neighbors, popularity)


def nearest_reference_cells(cells: np.ndarray, reference: np.ndarray) -> sparse.csr_array:
    """Cells x reference cells: the mean over the nearest, by the angle in the reference's leading components."""
    axes = np.linalg.eigh(reference.T @ reference)[1][:, -_DIMENSIONS:]
    index = nearest_among(
        unit_rows(cells @ axes), unit_rows(reference @ axes), min(_NEIGHBORS, len(reference) // 5 + 1)
    )
    weights, indptr = np.full(index.size, 1 / index.shape[1], np.float32), index.shape[1] * np.arange(len(index) + 1)
    return sparse.csr_array((weights, index.clip(0).ravel(), indptr), shape=(len(cells), len(reference)))
