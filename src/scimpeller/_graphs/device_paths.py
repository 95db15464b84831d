"""Walks, and means over them, on a device."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from scimpeller._graphs.paths import Paths
from scimpeller._graphs.walks import step_key
from scimpeller._runtime.devices import BatchSize, fetch, put
from scimpeller._runtime.jit import GOLDEN, MIXERS

_CANDIDATES = 2**24
_WEIGHT_UNITS = 2**20  # in the largest weight of a step


def paths_on(device: torch.device, graph: sparse.csr_array, p: float = 1, q: float = 1) -> Paths:
    return Paths(graph, p, q) if device.type == "cpu" else DevicePaths(graph, p, q, device)


class DevicePaths(Paths):
    """Uniform walks are those of the CPU, step for step. Biased ones have the same distribution.

    Sums over neighbours use `embedding_bag`, which unlike a sparse product adds in the same order every time.
    """

    def __init__(self, graph: sparse.csr_array, p: float, q: float, device: torch.device) -> None:
        super().__init__(graph, p, q)
        graph, self.device = self.transitions.sorted_indices(), device
        self.indptr, self.indices = (put(part.astype(np.int32), device) for part in (graph.indptr, graph.indices))
        self.degree, self.max_degree = self.indptr.diff(), int(np.diff(graph.indptr).max())
        self.batch = BatchSize(_CANDIDATES // self.max_degree + 1)

    def walks(self, starts: Any, length: int, seed: int) -> torch.Tensor:
        walks = torch.empty((length, len(starts)), dtype=torch.int32, device=self.device)
        walks[0] = put(starts, self.device)

        def advance(part: slice) -> None:
            counter = torch.arange(part.start + 1, part.stop + 1, device=self.device) * _signed(GOLDEN)
            keys = torch.tensor([step_key(seed, step) for step in range(1, length)], device=self.device)
            for step, bits in enumerate(_random_bits(keys[:, None] + counter), start=1):
                here = walks[step - 1, part]
                if step == 1 or self.p == self.q == 1:
                    choice = bits * self.degree[here] >> 32
                else:
                    choice = self._biased_choice(walks[step - 2, part], here, bits)
                walks[step, part] = self.indices[self.indptr[here] + choice]

        self.batch.each(advance, len(starts))
        return walks

    def _biased_choice(self, before: torch.Tensor, here: torch.Tensor, bits: torch.Tensor) -> torch.Tensor:
        """An exact draw over all neighbours. Rejection would need the host to ask which walks are left."""
        ranks, degree, before = torch.arange(self.max_degree, device=self.device), self.degree[here], before[:, None]
        candidates = self.indices[(self.indptr[here][:, None] + ranks).clamp_max(len(self.indices) - 1)]
        wanted = before.long() * len(self.degree) + candidates
        shared = self._edges[torch.searchsorted(self._edges, wanted).clamp_max(len(self._edges) - 1)] == wanted
        weights = torch.where(candidates == before, 1 / self.p, torch.where(shared, 1.0, 1 / self.q))
        # Whole numbers, since CUDA has no deterministic running sum of floats.
        weights = (weights * (_WEIGHT_UNITS / max(1 / self.p, 1, 1 / self.q))).ceil().long()
        reach = (weights * (ranks < degree[:, None])).cumsum(1)
        return (reach <= reach[:, -1:] * (bits[:, None] >> 8) >> 24).sum(1).minimum(degree - 1)

    @cached_property
    def _edges(self) -> torch.Tensor:
        """Each edge as one number, in rising order."""
        return torch.repeat_interleave(self.degree.long()) * len(self.degree) + self.indices

    def weighted_sum(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Channels do not mix, so as many go to the device at a time as fit."""
        out, on_device = np.empty_like(values), super().weighted_sum

        def fill(part: slice) -> None:
            out[:, part] = fetch(on_device(put(values[:, part], self.device), put(weights[:, part], self.device)))

        BatchSize(values.shape[1]).each(fill, values.shape[1])
        return out

    def _step(self, values: Any, plus: tuple[Any, Any] | None = None) -> torch.Tensor:
        mean = embedding_bag(self.indices, put(values, self.device), self.indptr, include_last_offset=True)
        return mean if plus is None else mean.addcmul_(*plus)

    def _mean_over(self, bags: Any, values: Any) -> torch.Tensor:
        return embedding_bag(bags, put(values, self.device))


def _signed(constant: int) -> int:
    return constant - 2**64 * (constant >= 2**63)


def _random_bits(state: torch.Tensor) -> torch.Tensor:
    """The upper half of `jit.mix`. torch's integers are signed, so the bits that a shift brings in are masked."""
    for shift, factor in zip((30, 27, 31), (*MIXERS, 1)):
        state = (state ^ (state >> shift) & (2 ** (64 - shift) - 1)) * _signed(factor)
    return (state >> 32) & (2**32 - 1)
