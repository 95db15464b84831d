"""What scGAEGAT's rounds leave for all cells."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

GRAPH_DIMENSIONS = 16  # of the graph embedding, as in the paper


@dataclass(frozen=True)
class Clustering:
    labels: np.ndarray
    embedding: np.ndarray
    attention: sparse.csr_array
    rounds: dict[str, np.ndarray]
