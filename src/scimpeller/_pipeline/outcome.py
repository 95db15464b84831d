"""What a run hands back to be written."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._pipeline.score import Scores


@dataclass(frozen=True)
class Clustering:
    labels: np.ndarray
    embedding: np.ndarray
    attention: sparse.csr_array
    rounds: dict[str, np.ndarray]


@dataclass(frozen=True)
class Outcome:
    predict: Callable[..., list[np.ndarray]]  # (counts of some genes, those genes) -> linear means, and maybe SDs
    embedding: np.ndarray
    curve: dict[str, np.ndarray]
    gene_distances: sparse.csr_array | None = None
    niche: np.ndarray | None = None
    signal: np.ndarray | None = None
    scores: Scores | None = None
    clustering: Clustering | None = None
    seen_before: bool = False  # the model was fitted to these cells, held-out molecules included
    notes: dict[str, Any] = field(default_factory=dict)
