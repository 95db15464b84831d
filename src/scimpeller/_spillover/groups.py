"""Groups of like cells: a few types, which make the mixture identifiable, and many finer states."""

import warnings

import numpy as np
from scipy import special

from scimpeller._graphs.partition import closest

N_TYPES = 16
N_STATES = 100
_CELLS_A_GROUP = 40  # at least, on average
# A group is a mixture of others if their best mix leaves under this part of its divergence from the main one.
_MIXED = 0.35
_MIXING_STEPS = 30


def k_means(components: np.ndarray, sample: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Each cell's group, from centres that are fitted to the `sample`."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    n_groups = int(np.clip(len(sample) // _CELLS_A_GROUP, 2, most))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # identical cells give fewer groups, which is right
        found = KMeans(n_groups, n_init=1, max_iter=30, random_state=seed % 2**32).fit(components[sample])
    return renumbered(closest(components, found.cluster_centers_))


def from_labels(components: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A cell whose label is -1 takes that of the nearest labelled mean."""
    codes = np.unique(labels[labels >= 0])
    means = np.stack([components[labels == code].mean(0) for code in codes])
    return renumbered(np.where(labels >= 0, labels, codes[closest(components, means)]))


def renumbered(group: np.ndarray) -> np.ndarray:
    return np.unique(group, return_inverse=True)[1]


def without_mixed_groups(group: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Each group that is just a mix of others joins the main one, or contaminated cells would pass for a type.

    `totals` is groups x genes.
    """
    profiles = (totals + 0.1) / (totals + 0.1).sum(1, keepdims=True)
    target, left = np.arange(len(totals)), list(range(len(totals)))
    while len(left) > 2:
        ratios, mains = zip(*(_best_mix(profiles, own, [other for other in left if other != own]) for own in left))
        most_mixed = int(np.argmin(ratios))
        if ratios[most_mixed] > _MIXED:
            break
        target[target == left.pop(most_mixed)] = mains[most_mixed]
    return renumbered(target)[group]


def _best_mix(profiles: np.ndarray, own: int, others: list[int]) -> tuple[float, int]:
    """KL(own, best mix of the others) / KL(own, the main one in that mix), and that main one."""
    weights, sources = np.full(len(others), 1 / len(others)), profiles[others]
    for _ in range(_MIXING_STEPS):
        weights *= sources @ (profiles[own] / (weights @ sources))
    main = others[weights.argmax()]
    from_mix, from_main = (special.rel_entr(profiles[own], mix).sum() for mix in (weights @ sources, profiles[main]))
    return from_mix / max(from_main, 1e-12), main
