"""Prediction on a device: the gene head and the refinement for all cells and a few genes."""

from collections.abc import Callable
from threading import Lock
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from scimpeller._counts.link import LOG_RATE_LIMIT, SHARE_RANGE
from scimpeller._counts.refine import ALIKE, BURST, N_RINGS, OWN
from scimpeller._device.memory import CPU, BatchSize, fetch, put

_MOST_GENES = 64


class Resident:
    """Arrays over the cells that stay on a device from one panel of genes to the next.

    A copy that is sent to another process uses the CPU, since that process need not have the device.
    """

    def __init__(self, device: torch.device = CPU, **arrays: np.ndarray) -> None:
        self._device, self._arrays, self._lock = device, arrays, Lock()
        self._batch = BatchSize(_MOST_GENES)
        self._tensors: dict[str, torch.Tensor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, ()

    def __call__(self, function: Callable[..., list[torch.Tensor]], *by_gene: Any) -> list[np.ndarray] | None:
        """The cells x genes results of `function(*by_gene, **arrays)`, or None if the CPU has to find them.

        Genes are the last axis of each of `by_gene`.
        """

        def on_batch(genes: slice) -> list[np.ndarray]:
            return list(map(fetch, function(*(self._dense(array, genes) for array in by_gene), **self._tensors)))

        if self._device.type == "cpu":
            return None
        with self._lock:  # one thread at a time, or each would need the memory
            try:
                self._tensors = self._tensors or {name: put(x, self._device) for name, x in self._arrays.items()}
                found = self._batch.each(on_batch, by_gene[0].shape[-1])
            except torch.cuda.OutOfMemoryError:
                self._device, self._tensors = CPU, {}
                return None
        return found[0] if len(found) == 1 else list(map(np.hstack, zip(*found)))

    def _dense(self, array: Any, genes: slice) -> torch.Tensor:
        if not sparse.issparse(array):
            return put(array[..., genes], self._device)
        entries = array[:, genes].tocoo()
        out = torch.zeros(entries.shape, dtype=torch.float32, device=self._device)
        out[put(entries.row, self._device), put(entries.col, self._device)] = put(entries.data, self._device)
        return out


def refined_shares(
    counts: torch.Tensor,
    coefficients: torch.Tensor,
    bend: torch.Tensor,
    knot: torch.Tensor,
    factors: torch.Tensor,
    weights: torch.Tensor,
    raw: torch.Tensor,
    *,
    with_evidence: bool,
    embedding: torch.Tensor,
    depth: torch.Tensor,
    stratum: torch.Tensor,
    indptr: torch.Tensor,
    indices: torch.Tensor,
) -> list[torch.Tensor]:
    """What `link.rates` and `refine` do on the CPU."""
    score, limit, depth = embedding @ coefficients, float(LOG_RATE_LIMIT), depth[:, None]
    shares = (score + bend * (score - knot).clamp_max(0)).clamp_(-limit, limit).exp_()
    shares.mul_(factors[stratum]).clamp_(*SHARE_RANGE)
    observed, expected = counts.nan_to_num(), shares * depth * ~counts.isnan()

    def total(values: torch.Tensor) -> torch.Tensor:
        rings = embedding_bag(indices, values, indptr, mode="sum", include_last_offset=True)
        return 1 + weights[OWN] * values + rings.view(len(values), N_RINGS, -1).mul_(weights[ALIKE:]).sum(1)

    evidence, own, seen = total(observed), torch.where(depth > 0, observed / depth, 0), expected > 0
    refined = (shares * evidence + weights[BURST] * own) / (total(expected) + weights[BURST] * seen)
    return [refined + seen * raw * (own - refined), evidence][: 1 + with_evidence]
