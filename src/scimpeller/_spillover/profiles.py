"""Each group's own profile, unmixed from what its cells were given by their neighbours."""

import numpy as np

from scimpeller._runtime.workers import spans, summed
from scimpeller._spillover.falloff import FOREIGN, Falloff
from scimpeller._spillover.surroundings import N_NEAR, Surroundings

_STEPS = 30
# Of a cell's molecules, or a group's, at least this share is taken to be its own.
LEAST_OWN = 0.2
# Groups take up some of their cells' spillover, so the fall-off that is fitted within them is a little low.
_MARGIN = 1.1
_PRIOR_MOLECULES = 5  # of the mean profile, in each group


def own_profiles(
    totals: np.ndarray, group: np.ndarray, around: Surroundings, falloff: Falloff, total: np.ndarray
) -> np.ndarray:
    """Groups x genes shares p, from totals ~ Poisson(own * p + near @ p + mobility * (wide @ p)).

    `near` and `wide` are groups x groups: the molecules that the first is expected to have got from the second.
    """

    def flows(cells: slice) -> np.ndarray:
        part, row = around[cells], group[cells]
        expected = falloff.expected(part, total)
        by_neighbor = expected[:, :N_NEAR], expected[:, N_NEAR:] * part.wide_parts(total)
        return np.array([part.by_group(molecules, row, group, len(totals)) for molecules in by_neighbor])

    given, size = summed(flows, spans(len(group), 2**14)), totals.sum(1) + 1e-9
    given *= np.minimum(_MARGIN, (1 - LEAST_OWN) * size / (given.sum((0, 2)) + 1e-9))[:, None]
    near, wide = given[0] + np.diag(size - given.sum((0, 2))), given[1]
    prior = _PRIOR_MOLECULES * totals.sum(0) / size.sum() + 1e-9
    profiles = shares(totals + prior)
    for _ in range(_STEPS):
        expected = near @ profiles + falloff.mobility * (wide @ profiles) + prior
        profiles = shares(profiles * (totals + prior) / expected + 1e-12)
    return profiles


def capped_by_type(profiles: np.ndarray, state: np.ndarray, type_profiles: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """No state has more of a foreign gene than its main type. Otherwise the most contaminated cells form a state."""
    n_types = len(type_profiles)
    main = np.bincount(state * n_types + kind, minlength=len(profiles) * n_types).reshape(-1, n_types).argmax(1)
    foreign = type_profiles < FOREIGN * type_profiles.max(0)
    return shares(np.where(foreign[main], np.minimum(profiles, type_profiles[main]), profiles))


def shares(values: np.ndarray) -> np.ndarray:
    return (values / np.maximum(values.sum(1, keepdims=True), 1e-30)).astype(np.float32)
