"""Stage 1: the genes that the autoencoders see."""

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import with_data


def top_genes(logged: sparse.csc_array, candidates: np.ndarray, n_genes: int) -> np.ndarray:
    """The `candidates` whose log values have the largest standard deviation, in their own order."""
    values = logged.data.astype(float)
    variance = with_data(logged, values**2).mean(0) - with_data(logged, values).mean(0) ** 2
    return np.sort(candidates[np.argsort(-variance[candidates], kind="stable")[:n_genes]])
