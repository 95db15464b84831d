"""What a run hands back to be written."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from scimpeller._encoders.gaegat.clustering import Clustering
from scimpeller._features.basis import Basis
from scimpeller._gene_model.scoring import Scores


class Estimate(Protocol):
    """The dense result, which is made a few genes at a time because it may not fit in memory."""

    def of_genes(self, counts: sparse.csc_array, genes: np.ndarray) -> list[np.ndarray]:
        """Cells x genes means before any log or root, and maybe their SDs, from all cells' `counts` of `genes`."""


@dataclass(frozen=True)
class Outcome:
    expression: Estimate
    embedding: np.ndarray
    curve: dict[str, np.ndarray]
    gene_distances: sparse.csr_array | None = None
    niche: np.ndarray | None = None
    signal: np.ndarray | None = None
    scores: Scores | None = None
    clustering: Clustering | None = None
    basis: Basis | None = None  # of the default model's features
    seen_before: bool = False  # the model was fitted to these cells, held-out molecules included
    times_deeper: float | None = None  # the depth at which the raw counts would score as well
    notes: dict[str, Any] = field(default_factory=dict)
