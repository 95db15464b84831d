"""A rough, quick k-means, for dividing work and not for finding clusters."""

import numpy as np

from scimpeller._runtime.workers import run, spans


def centres(points: np.ndarray, n_parts: int, rng: np.random.Generator) -> np.ndarray:
    """At most `n_parts` centres. Seeding by squared distance gives unusual points centres of their own."""
    found = points[rng.integers(len(points), size=1)]
    gap = np.square(points - found).sum(1)
    while len(found) < n_parts and gap.max() > 0:
        n_new = min(n_parts - len(found), max(len(found), 4))
        new = points[np.unique(rng.choice(len(points), n_new, p=gap / gap.sum(dtype=float)))]
        gap = np.minimum(gap, np.square(points - new[closest(points, new)]).sum(1))
        found = np.concatenate([found, new])
    for _ in range(2):
        _, part, size = np.unique(closest(points, found), return_inverse=True, return_counts=True)
        sums = np.add.reduceat(points[np.argsort(part, kind="stable")], np.cumsum(size) - size)
        found = (sums / size[:, None]).astype(points.dtype)
    return found


def closest(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The index of each point's nearest target."""
    half_norm = np.square(targets).sum(1) / 2

    def best(rows: slice) -> np.ndarray:
        affinity = points[rows] @ targets.T
        affinity -= half_norm
        return affinity.argmax(1)

    return np.concatenate(run(best, spans(len(points), 2**21 // len(targets) + 1)))


def stratify(
    points: np.ndarray, batch: np.ndarray, n_strata: int, least_size: int, rng: np.random.Generator, weight: np.ndarray
) -> np.ndarray:
    """Each point's stratum of one batch and like position: about `n_strata` in all, numbered batch by batch.

    Strata go where the `weight` is, so that a crowd of nearly empty cells does not use them up.
    """
    stratum, n_found = np.empty(len(points), dtype=np.int32), 0
    for code in np.unique(batch):
        rows = np.flatnonzero(batch == code)
        number = max(min(round(n_strata * len(rows) / len(points)), len(rows) // least_size), 1)
        turn = rng.exponential(size=len(rows)) / (weight[rows] + 1e-9)
        middles = centres(points[rows[np.argsort(turn)[: 200 * number]]], number, rng)
        found, local = np.unique(closest(points[rows], middles), return_inverse=True)
        stratum[rows], n_found = n_found + local, n_found + len(found)
    return stratum
