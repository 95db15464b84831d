"""Clusters under the default objective: communities of the cell graph, as far as held-out molecules bear them out."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse

from scimpeller._encoders.gaegat.clusters import by_size, k_means, leiden
from scimpeller._encoders.gaegat.rounds import Rounds
from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._graphs.adjacency import from_table, majority, smooth
from scimpeller._graphs.neighbors import nearest
from scimpeller._matrix.operations import batch_sums

# Of Leiden. At 1 it cuts any large type into pieces, and in an embedding without noise those are many.
_RESOLUTION = 0.3
# A split recurs if held-out molecules favour it by so many standard deviations.
_RECURS = 5.0
# Its two sides must lie further apart, in their standard deviations, than the halves of one bell curve do (2.65).
_APART = 2.9


@dataclass(frozen=True)
class Molecules:
    """Cells x genes: those that the embedding has seen, and those that it has not."""

    seen: sparse.csc_array
    held: sparse.csc_array

    def by_cluster(self, labels: np.ndarray) -> list[np.ndarray]:
        return [batch_sums(counts, labels, labels.max() + 1) for counts in (self.seen, self.held)]

    def loss(self, labels: np.ndarray) -> float:
        """Nats a held-out molecule, under its cluster's profile."""
        seen, held = self.by_cluster(labels)
        profiles = seen + seen.sum(0) / len(labels) + 1e-3
        return float(-(held * np.log(profiles / profiles.sum(1, keepdims=True))).sum() / max(held.sum(), 1))


def find_communities(
    points: np.ndarray, molecules: Molecules, settings: Gaegat, seed: int
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each cell's cluster, and each round's figures. Between rounds a cell moves to the mean of its neighbours."""
    rounds, moved = Rounds(settings.max_rounds), points
    while True:
        graph = from_table(nearest(moved, settings.n_neighbors)[0])
        blended = rounds.blend(graph)
        if settings.n_clusters:
            labels = k_means(moved, settings.n_clusters, seed, rounds.labels)
        elif rounds.labels is None:
            labels = _recurring(leiden(blended, _RESOLUTION, seed), points, molecules)
        else:  # moved cells lie in ever tighter knots, which must not become clusters
            labels = _recurring(majority(blended + blended.T, rounds.labels), points, molecules)
        if rounds.end(labels, molecules.loss(labels)):
            return labels, rounds.figures()
        moved = smooth(graph, points)


def _recurring(labels: np.ndarray, points: np.ndarray, molecules: Molecules) -> np.ndarray:
    """The least supported pair of clusters is joined, until each pair both recurs and lies apart."""
    labels = np.unique(labels, return_inverse=True)[1]
    seen, held = molecules.by_cluster(labels)
    members = {code: np.flatnonzero(labels == code) for code in range(len(seen))}

    def support(pair: tuple[int, int]) -> float:
        recurrence = _recurrence(seen[list(pair)], held[list(pair)])
        return min(recurrence / _RECURS, _separation(*(points[members[code]] for code in pair)) / _APART)

    supports = {pair: support(pair) for pair in combinations(members, 2)}
    while supports and min(supports.values()) < 1:
        kept, joined = min(supports, key=supports.__getitem__)
        members[kept] = np.concatenate([members[kept], members.pop(joined)])
        seen[kept], held[kept] = seen[kept] + seen[joined], held[kept] + held[joined]
        supports = {pair: support(pair) if kept in pair else supports[pair] for pair in combinations(members, 2)}
    out = np.empty_like(labels)
    for code, cells in members.items():
        out[cells] = code
    return by_size(out)


def _recurrence(seen: np.ndarray, held: np.ndarray) -> float:
    """The z-score with which two clusters' `held` molecules (2 x genes) lean the way that their `seen` ones do."""
    seen_share, held_share = (part[0].sum() / max(part.sum(), 1) for part in (seen, held))
    lean = (seen[0] - seen_share * seen.sum(0)) / (seen.sum(0) + 1)
    excess = held[0] - held_share * held.sum(0)
    return float(lean @ excess / np.sqrt(held_share * (1 - held_share) * lean**2 @ held.sum(0) + 1e-12))


def _separation(first: np.ndarray, second: np.ndarray) -> float:
    """The distance between two means, over the standard deviation along it."""
    gap = first.mean(0) - second.mean(0)
    return float(gap @ gap / np.sqrt(((first @ gap).var() + (second @ gap).var()) / 2 + 1e-30))
