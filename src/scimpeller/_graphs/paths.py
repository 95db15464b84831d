"""The mean of features over all walks from a cell, step by step."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._graphs.adjacency import transitions
from scimpeller._graphs.walks import Walker, walker
from scimpeller._runtime.products import product

_BIASED_WALKS = 32


class Paths:
    """Walks on one graph. For `p = q = 1` the mean at step i is exactly `P^i @ values`; biased walks are sampled."""

    def __init__(self, graph: sparse.csr_array, p: float = 1, q: float = 1) -> None:
        self.transitions, self.p, self.q = transitions(graph), p, q

    def walks(self, starts: Any, length: int, seed: int) -> Any:
        """Length x starts: one walk from each start."""
        return self._walker(np.asarray(starts), length, seed)

    @cached_property
    def _walker(self) -> Walker:
        return walker(self.transitions, p=self.p, q=self.q)

    def hop_means(self, values: Any, n_hops: int) -> Iterator[Any]:
        """The expected `values` (cells x channels) after 1 to `n_hops` steps."""
        if self.p == self.q == 1:
            for _ in range(n_hops):
                yield (values := self._step(values))
        else:
            for cells in self.walks(np.repeat(np.arange(len(values)), _BIASED_WALKS), n_hops + 1, 0)[1:]:
                yield self._mean_over(cells.reshape(len(values), -1), values)

    def weighted_sum(self, values: Any, weights: Any) -> Any:
        """The sum over steps i, from 0, of `weights[i]` times the expected `values`, channel by channel."""
        if self.p == self.q == 1:  # Horner's rule, which never holds more than two steps
            total = values * weights[-1]
            for step in reversed(range(len(weights) - 1)):
                total = self._step(total, (values, weights[step]))
            return total
        means = self.hop_means(values, len(weights) - 1)
        return sum((mean * weight for mean, weight in zip(means, weights[1:])), values * weights[0])

    def _step(self, values: Any, plus: tuple[Any, Any] | None = None) -> Any:
        return product(self.transitions, values, plus)

    def _mean_over(self, bags: Any, values: Any) -> Any:
        share, indptr = np.full(bags.size, 1 / bags.shape[1], np.float32), bags.shape[1] * np.arange(len(bags) + 1)
        return product(sparse.csr_array((share, bags.ravel(), indptr), shape=self.transitions.shape), values)
