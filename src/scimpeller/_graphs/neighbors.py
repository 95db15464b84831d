"""Nearest neighbours in expression (Impeller, eq. 2): exact for small data, by an inverted index for large."""

import numpy as np

from scimpeller._graphs.partition import centres, closest
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.lanes import WIDTH, aligned, below, broadcast, load, lowest_bit, store
from scimpeller._runtime.workers import in_rows, run, spans

EXACT_UP_TO = 4096
_LIST_SIZE = 128  # members of a list, on average
_FEW_LISTS = 512  # more than these get an index of their own
_PROBES = 12  # lists that are searched
_PAGE = 2 * WIDTH


class _Index:
    """The points `members`, in lists around middles. Many middles get an index of their own, so that the cost of a
    search hardly grows with the points.

    A list is stored as pages of dimensions x 32 members: list i has those from `bounds[i]` to `bounds[i + 1]`.
    """

    def __init__(self, points: np.ndarray, members: np.ndarray, exact_up_to: int) -> None:
        self.guide, home = None, np.zeros(len(members), dtype=np.int32)
        if len(members) > exact_up_to:
            middles = _middles(points[members], len(members) // _LIST_SIZE, np.random.default_rng(0))
            self.guide = _Index(middles, np.arange(len(middles)), _FEW_LISTS)
            home = self.homes(points[members])
        sizes = np.bincount(home, minlength=1 if self.guide is None else len(middles))
        self.bounds = np.concatenate([[0], np.cumsum(-(-sizes // _PAGE))])
        self.members = np.full(_PAGE * self.bounds[-1], -1, dtype=np.int32)
        slots = np.arange(len(home)) + np.repeat(_PAGE * self.bounds[:-1] - np.cumsum(sizes) + sizes, sizes)
        self.members[slots] = members[np.argsort(home, kind="stable")]
        self.pages = aligned(self.bounds[-1] * points.shape[1], _PAGE)
        by_member = self.pages.reshape(-1, points.shape[1], _PAGE).transpose(0, 2, 1)
        by_member[:] = np.inf  # an empty slot is far from everything
        by_member[np.divmod(slots, _PAGE)] = points[self.members[slots]]

    def homes(self, points: np.ndarray) -> np.ndarray:
        """The list that each point would belong to."""
        if (guide := self.guide) is None:
            return np.zeros(len(points), dtype=np.int32)
        return in_rows(lambda rows: guide.search(points[rows], 1, 3)[0][:, 0].clip(0), len(points))

    def search(self, queries: np.ndarray, k: int, n_probes: int, own: np.ndarray | None = None) -> list[np.ndarray]:
        """The `k` nearest members, besides each query's `own`, and their squared distances."""
        probes = np.zeros((len(queries), 1), dtype=np.int32)
        if self.guide is not None:
            probes = self.guide.search(queries, n_probes, n_probes // 8 + 3)[0]
        found = [np.full((len(queries), k), -1, np.int32), np.full((len(queries), k), np.inf, np.float32)]
        own = np.full(len(queries), -1) if own is None else own
        _search(queries, own, probes, self.pages, self.members, self.bounds, aligned(1, _PAGE)[0], *found)
        return found


def _middles(points: np.ndarray, number: int, rng: np.random.Generator) -> np.ndarray:
    """k-means on a sample. For many centres it runs within coarse parts, or its cost would grow with their square."""
    sample = points[rng.choice(len(points), min(len(points), 32 * number), replace=False)]
    if number <= _FEW_LISTS:
        return centres(sample, number, rng)
    part = closest(sample, centres(sample[: 64 * (n_parts := int(number**0.5))], n_parts, rng))
    groups = [sample[part == code] for code in np.unique(part)]
    found = run(lambda group, rng: centres(group, len(group) // 32 + 1, rng), groups, rng.spawn(len(groups)))
    return np.concatenate(found)


def nearest(
    points: np.ndarray, k: int, reference: np.ndarray | None = None, *, n_probes: int = _PROBES
) -> tuple[np.ndarray, np.ndarray]:
    """Indices of, and distances to, each point's `k` nearest others among the points `reference`, nearest first.

    Where there are fewer than `k`, the index is -1. Above `EXACT_UP_TO` reference points, only the `n_probes`
    lists nearest to a point are searched.
    """
    points = np.ascontiguousarray(points, dtype=np.float32)
    lists = _Index(points, np.arange(len(points)) if reference is None else reference, EXACT_UP_TO)
    # Points of one list search the same lists, which then stay in cache.
    order = lists.members[lists.members >= 0] if reference is None else np.argsort(lists.homes(points), kind="stable")
    index, distance = np.empty((len(points), k), dtype=np.int32), np.empty((len(points), k), dtype=np.float32)

    def search(rows: slice) -> None:
        own = order[rows].astype(np.int64)
        index[own], squared = lists.search(points[own], k, n_probes, own)
        distance[own] = np.sqrt(squared)

    run(search, spans(len(points), 2048))
    return index, distance


def nearest_among(queries: np.ndarray, points: np.ndarray, k: int) -> np.ndarray:
    """Queries x `k`: the indices of the nearest `points`."""
    queries, points = (np.ascontiguousarray(array, dtype=np.float32) for array in (queries, points))
    lists = _Index(points, np.arange(len(points)), EXACT_UP_TO)
    return in_rows(lambda rows: lists.search(queries[rows], k, _PROBES)[0], len(queries))


def unit_rows(points: np.ndarray) -> np.ndarray:
    """Points whose distances tell their angles."""
    return points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-12)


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
            if probe < 0:
                break
            for page in range(bounds[probe], bounds[probe + 1]):
                left = right = broadcast(0)
                for dim in range(n_dims):
                    at, value = _PAGE * (page * n_dims + dim), broadcast(queries[row, dim])
                    a, b = load(pages, at) - value, load(pages, at + WIDTH) - value
                    left, right = left + a * a, right + b * b
                nearer = below(left, broadcast(best[last])) | below(right, broadcast(best[last])) << WIDTH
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
