"""The bookkeeping of scGAEGAT's rounds: the blended graph (eq. 10), and when to stop."""

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from scimpeller._graphs.adjacency import transitions

MU = 0.5  # the first graph's weight in eq. 10
# The rounds have settled when the clusters agree this well, or this share of the graph's weight moves.
SETTLED_ARI = 0.99
SETTLED_CHANGE = 0.01


def blend_graphs(first: sparse.csr_array, current: sparse.csr_array) -> sparse.csr_array:
    """Eq. 10, with both graphs' rows scaled to sum to one."""
    return MU * transitions(first) + (1 - MU) * transitions(current)


def graph_change(before: sparse.csr_array, after: sparse.csr_array) -> float:
    """The share of the edge weight that moved."""
    return float(abs(after - before).sum() / (before.sum() + after.sum()))


class Rounds:
    """Each round calls `blend` with its graph, and `end` with its clusters."""

    def __init__(self, most: int) -> None:
        self.labels: np.ndarray | None = None
        self._most, self._change = most, np.nan
        self._first: sparse.csr_array | None = None
        self._blended: sparse.csr_array | None = None
        self._rows: list[tuple[float, int, float, float]] = []

    def blend(self, graph: sparse.csr_array) -> sparse.csr_array:
        self._first = graph if self._first is None else self._first
        previous, self._blended = self._blended, blend_graphs(self._first, graph)
        self._change = np.nan if previous is None else graph_change(previous, self._blended)
        return self._blended

    def end(self, labels: np.ndarray, loss: float) -> bool:
        """Whether this round was the last."""
        agreement = np.nan if self.labels is None else adjusted_rand_score(self.labels, labels)
        self.labels = labels
        self._rows.append((loss, labels.max() + 1, agreement, self._change))
        return agreement > SETTLED_ARI or self._change < SETTLED_CHANGE or len(self._rows) == self._most

    def figures(self) -> dict[str, np.ndarray]:
        return dict(zip(("feature_loss", "n_clusters", "ari", "graph_change"), map(np.array, zip(*self._rows))))
