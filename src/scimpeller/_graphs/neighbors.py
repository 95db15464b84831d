"""Nearest neighbours in expression (Impeller, eq. 2): exact for small data, by an inverted index for large."""

from dataclasses import dataclass

import numpy as np

from scimpeller._graphs.partition import centres, closest
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.lanes import WIDTH, aligned, below, load, lowest_bit, spread, store
from scimpeller._runtime.workers import run, spans

EXACT_UP_TO = 4096
_LIST_SIZE, _MAX_LISTS, _PAGE = 128, 4096, 2 * WIDTH


@dataclass(frozen=True)
class _Lists:
    """Points in pages of dimensions x 32 members. List i has the pages from `bounds[i]` to `bounds[i + 1]`."""

    pages: np.ndarray
    members: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, members: np.ndarray, member_of: np.ndarray, n_lists: int) -> "_Lists":
        sizes, order = np.bincount(member_of, minlength=n_lists), np.argsort(member_of, kind="stable")
        bounds = np.concatenate([[0], np.cumsum(-(-sizes // _PAGE))])
        slots = np.full(_PAGE * bounds[-1], -1, dtype=np.int32)
        slots[np.arange(len(order)) + np.repeat(_PAGE * bounds[:-1] - np.cumsum(sizes) + sizes, sizes)] = members[order]
        # An empty slot is infinitely far from everything.
        filled = np.where(slots[:, None] < 0, np.float32(np.inf), points[slots]).reshape(-1, _PAGE, points.shape[1])
        pages = aligned(len(filled) * points.shape[1], _PAGE)
        pages[:] = filled.transpose(0, 2, 1).reshape(-1, _PAGE)
        return cls(pages, slots, bounds)

    def search(self, queries: np.ndarray, own: np.ndarray, probes: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The `k` nearest members in each query's lists `probes`, besides its `own`, and their squared distances."""
        index, squared = np.full((len(queries), k), -1, np.int32), np.full((len(queries), k), np.inf, np.float32)
        _search(queries, own, probes, self.pages, self.members, self.bounds, aligned(1, _PAGE)[0], index, squared)
        return index, squared


def nearest(
    points: np.ndarray, k: int, reference: np.ndarray | None = None, *, n_probes: int = 12
) -> tuple[np.ndarray, np.ndarray]:
    """Indices of, and distances to, each point's `k` nearest others among the points `reference`, nearest first.

    Where there are fewer than `k`, the index is -1. Above `EXACT_UP_TO` reference points, only the `n_probes`
    lists nearest to a point are searched.
    """
    points, order = np.ascontiguousarray(points, dtype=np.float32), np.arange(len(points))
    reference = order if reference is None else reference
    middles, home = points[:1], np.zeros(len(points), dtype=np.int16)
    if len(reference) > EXACT_UP_TO:
        n_lists = min(len(reference) // _LIST_SIZE, _MAX_LISTS)
        rng = np.random.default_rng(0)
        middles = centres(points[rng.choice(reference, min(len(reference), 32 * n_lists), replace=False)], n_lists, rng)
        home = closest(points, middles).astype(np.int16)
        # Points of one list search the same lists, which then stay in cache.
        order = np.argsort(home, kind="stable")
    lists = _Lists.of(points, reference, home[reference], len(middles))
    guide = _Lists.of(middles, np.arange(len(middles)), np.zeros(len(middles), dtype=int), 1)
    index, distance = np.empty((len(points), k), dtype=np.int32), np.empty((len(points), k), dtype=np.float32)

    def search(rows: slice) -> None:
        own = order[rows]
        queries, only_list = points[own], np.zeros((len(own), 1), dtype=np.int32)
        probes = guide.search(queries, np.full(len(own), -1), only_list, min(n_probes, len(middles)))[0]
        index[own], squared = lists.search(queries, own, probes, k)
        distance[own] = np.sqrt(squared)

    run(search, spans(len(points), 2048))
    return index, distance


def nearest_within(
    points: np.ndarray, k: int, group: np.ndarray, candidate: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`nearest`, among the cells of a point's own group that are marked as `candidate`."""
    index = np.empty((len(points), k), dtype=np.int32)
    distance = np.empty((len(points), k), dtype=np.float32)
    for code in np.unique(group):
        cells = np.flatnonzero(group == code)
        local, distance[cells] = nearest(points[cells], k, np.flatnonzero(candidate[cells]))
        index[cells] = np.where(local < 0, -1, cells[local])
    return index, distance


@kernel
def _search(
    queries: np.ndarray,
    own: np.ndarray,
    probes: np.ndarray,
    pages: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    scratch: np.ndarray,
    index: np.ndarray,
    squared: np.ndarray,
) -> None:
    n_dims, last = queries.shape[1], index.shape[1] - 1
    for row in range(len(queries)):
        best, found = squared[row], index[row]
        for probe in probes[row]:
            for page in range(bounds[probe], bounds[probe + 1]):
                left = right = spread(0)
                for dim in range(n_dims):
                    at, value = _PAGE * (page * n_dims + dim), spread(queries[row, dim])
                    a, b = load(pages, at) - value, load(pages, at + WIDTH) - value
                    left, right = left + a * a, right + b * b
                nearer = below(left, spread(best[last])) | below(right, spread(best[last])) << WIDTH
                store(scratch, 0, left)
                store(scratch, WIDTH, right)
                while nearer:
                    lane, nearer = lowest_bit(nearer), nearer & (nearer - 1)
                    gap, member, slot = scratch[lane], members[_PAGE * page + lane], last
                    if gap < best[last] and member != own[row]:
                        while slot > 0 and best[np.uint64(slot - 1)] > gap:
                            here, above = np.uint64(slot), np.uint64(slot - 1)
                            best[here], found[here], slot = best[above], found[above], slot - 1
                        best[slot], found[slot] = gap, member
