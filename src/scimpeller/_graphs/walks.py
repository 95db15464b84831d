"""node2vec walks, straight on CSR arrays."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from scimpeller._runtime.jit import kernel, stream, uniform
from scimpeller._runtime.lanes import prefetch
from scimpeller._runtime.workers import run, spans

_BLOCK = 2**15
_MAX_REJECTIONS = 16  # before an exact draw takes over
_AHEAD = 12  # walks between asking memory for neighbours and using them
_STEP_KEY = 0x2545F4914F6CDD1D

Walker = Callable[[np.ndarray, int, int], np.ndarray]


def walker(graph: sparse.csr_array, *, p: float = 1, q: float = 1) -> Walker:
    """A function of (starts, length, seed) that returns one walk from each start, as length x starts.

    A walk begins at its start. From v, having come from t, it moves to t with weight 1/p, to a neighbour of t with
    weight 1, and elsewhere with weight 1/q. At a cell without neighbours it stays. Each walk has a random stream of
    its own, so the threads do not change it.
    """
    graph = graph if graph.has_sorted_indices else graph.sorted_indices()
    indptr, indices = graph.indptr.astype(np.int64), graph.indices.astype(np.int32, copy=False)

    def sample(starts: np.ndarray, length: int, seed: int) -> np.ndarray:
        walks = np.empty((length, len(starts)), dtype=np.int32)
        walks[0] = starts

        def advance(block: slice) -> None:
            edges = np.empty(block.stop - block.start, dtype=np.int64)
            for step in range(1, length):
                key, here, out = step_key(seed, step), walks[step - 1, block], walks[step, block]
                if step == 1 or p == q == 1:
                    _uniform_step(indptr, indices, here, key, block.start, edges, out)
                else:
                    _biased_step(indptr, indices, walks[step - 2, block], here, 1 / p, 1 / q, key, block.start, out)

        run(advance, spans(len(starts), _BLOCK))
        return walks

    return sample


def step_key(seed: int, step: int) -> int:
    return (seed + step * _STEP_KEY) % 2**63


@kernel
def _uniform_step(
    indptr: np.ndarray, indices: np.ndarray, here: np.ndarray, key: int, first: int, edges: np.ndarray, out: np.ndarray
) -> None:
    """First each walk's edge, then its end: in two short loops, many reads can wait for memory together."""
    for walk in range(len(here)):
        prefetch(indptr, here[np.uint64(min(walk + 4 * _AHEAD, len(here) - 1))])
        cell, bits = np.uint64(here[walk]), np.int64(stream(key, first + walk) >> np.uint64(32))
        start, stop = indptr[cell], indptr[cell + np.uint64(1)]
        edges[walk] = start + (bits * (stop - start) >> 32) if stop > start else -1
    for walk in range(len(here)):
        prefetch(indices, edges[np.uint64(min(walk + 4 * _AHEAD, len(here) - 1))])
        out[walk] = indices[np.uint64(edges[walk])] if edges[walk] >= 0 else here[walk]


@kernel
def _is_edge(indptr: np.ndarray, indices: np.ndarray, start: int, end: int) -> bool:
    low, high = indptr[start], indptr[start + 1]
    while high - low > 16:
        middle = (low + high) // 2
        low, high = (low, middle) if indices[middle] > end else (middle, high)
    matches = 0
    for entry in range(low, high):
        matches += indices[entry] == end
    return matches > 0


@kernel
def _bias(indptr: np.ndarray, indices: np.ndarray, before: int, candidate: int, back: float, away: float) -> float:
    return back if candidate == before else 1.0 if _is_edge(indptr, indices, before, candidate) else away


@kernel
def _fetch_ahead(indptr: np.ndarray, indices: np.ndarray, cells: np.ndarray, walk: int) -> None:
    """Ask for the neighbours that a later walk needs, and for where those of a still later one are."""
    last = len(cells) - 1
    prefetch(indptr, cells[min(walk + 2 * _AHEAD, last)])
    soon = cells[min(walk + _AHEAD, last)]
    prefetch(indices, indptr[soon])
    prefetch(indices, indptr[soon + 1] - 1)


@kernel
def _biased_step(
    indptr: np.ndarray,
    indices: np.ndarray,
    before: np.ndarray,
    here: np.ndarray,
    back: float,
    away: float,
    key: int,
    first: int,
    out: np.ndarray,
) -> None:
    """Rejection sampling; after many rejections, an exact draw over all neighbours.

    What the way back weighs beyond the others is proposed on its own, so that it does not get them rejected.
    """
    ceiling = max(1.0, away)
    surplus = max(back / ceiling - 1, 0.0)
    for walk in range(len(here)):
        _fetch_ahead(indptr, indices, here, walk)
        _fetch_ahead(indptr, indices, before, walk)
        start, stop = indptr[here[walk]], indptr[here[walk] + 1]
        out[walk] = here[walk]
        if stop == start:
            continue
        own = stream(key, first + walk)
        extra = surplus if surplus > 0 and _is_edge(indptr, indices, here[walk], before[walk]) else 0.0
        for attempt in range(_MAX_REJECTIONS):
            spot = uniform(own, attempt) * (stop - start + extra)
            if spot >= stop - start:
                out[walk] = before[walk]
                break
            out[walk] = indices[start + int(spot)]
            if (spot - int(spot)) * ceiling < _bias(indptr, indices, before[walk], out[walk], back, away):
                break
        else:
            total = 0.0
            for entry in range(start, stop):
                weight = _bias(indptr, indices, before[walk], indices[entry], back, away)
                total += weight
                if uniform(own, _MAX_REJECTIONS + entry - start) * total < weight:
                    out[walk] = indices[entry]
