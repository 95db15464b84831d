"""Held-out molecules, with signal-free decoy genes among the real ones."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import with_data
from scimpeller._matrix.split import Split

_MAX_DECOYS = 100
_FLAT_PARTS = (0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7)


@dataclass(frozen=True)
class HeldOutMolecules:
    shown: sparse.csr_array  # the real genes, then the decoys
    held: sparse.coo_array  # the real genes only

    @classmethod
    def draw(cls, counts: sparse.csc_array, share: float, rng: np.random.Generator) -> "HeldOutMolecules":
        """A decoy has the level of a real gene, and follows depth alone."""
        n_genes, depth = counts.shape[1], counts.sum(1, dtype=float)
        levels = rng.choice(counts.sum(0, dtype=float), min(_MAX_DECOYS, max(n_genes // 10, 2))) / depth.sum()
        decoys = sparse.csc_array(rng.poisson(np.outer(depth, levels)).astype(np.float32))
        whole = sparse.hstack([counts, decoys], format="csc")
        held, shown = Split(int(rng.integers(2**62))).in_two(whole, slice(0, len(depth)), share)
        return cls(shown.tocsr(), held[:, :n_genes].tocoo())

    def shares(self, answer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The real genes' shares of their total, and the decoys' shares of the whole cell."""
        values = np.maximum(answer, 0)
        real, decoys = np.split(values, [self.held.shape[1]], axis=1)
        decoys = decoys / np.maximum(values.sum(1, keepdims=True), 1e-12)
        real /= np.maximum(real.sum(1, keepdims=True), 1e-12)
        return real, decoys

    def bits(self, shares: np.ndarray) -> dict[str, float]:
        """The gain on all genes, and on the weakest ones, which hold a quarter of the molecules."""
        profile = self.shown.sum(0, dtype=float)[: self.held.shape[1]] + 0.5
        profile /= profile.sum()
        order = np.argsort(profile)
        weak = np.isin(np.arange(len(profile)), order[np.cumsum(profile[order]) <= 0.25])
        return {"bits": self._gain(shares, profile, np.ones_like(weak)), "weak_bits": self._gain(shares, profile, weak)}

    def _gain(self, shares: np.ndarray, profile: np.ndarray, genes: np.ndarray) -> float:
        """Poisson bits per molecule over `profile`, after the best blend with it, so that a zero is survivable."""
        chosen = genes[self.held.col]
        cell, gene, held = self.held.row[chosen], self.held.col[chosen], self.held.data[chosen].astype(float)
        if not len(held):
            return np.nan
        lift = shares[cell, gene] / profile[gene] - 1
        surplus = self.held.sum(1, dtype=float) @ (shares @ genes.astype(np.float32) - profile[genes].sum())
        best = max(held @ np.log1p((1 - part) * lift) - (1 - part) * surplus for part in _FLAT_PARTS)
        return float(best / held.sum() / np.log(2))


def scorable_genes(counts: sparse.csc_array, min_cells: int = 10) -> np.ndarray:
    """The genes that are detected often enough to be scored."""
    return np.flatnonzero(with_data(counts, counts.data > 0).sum(0) >= min_cells)
