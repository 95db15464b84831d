"""The papers' protocol: hide a share of the non-zero log values."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import without_zeros


@dataclass(frozen=True)
class HiddenEntries:
    shown: sparse.csr_array
    hidden: sparse.coo_array

    @classmethod
    def draw(cls, logged: sparse.csc_array, share: float, rng: np.random.Generator) -> "HiddenEntries":
        hide = rng.random(logged.nnz) < share
        return cls(
            without_zeros(logged, logged.data * ~hide).tocsr(), without_zeros(logged, logged.data * hide).tocoo()
        )

    def errors(self, answer: np.ndarray) -> dict[str, float]:
        guess, truth = answer[self.hidden.row, self.hidden.col].astype(float), self.hidden.data.astype(float)
        error = np.abs(guess - truth)
        return {
            "l1": error.mean(),
            "median_l1": float(np.median(error)),
            "max_l1": error.max(),
            "cosine": guess @ truth / max(float(np.linalg.norm(guess) * np.linalg.norm(truth)), 1e-30),
            "rmse": np.sqrt(np.mean(error**2)),
        }
