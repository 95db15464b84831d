"""Whether unlike neighbours' whole profiles appear in a cell in proportion to their closeness."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import batch_sums
from scimpeller._runtime.products import product
from scimpeller._spillover.surroundings import N_NEAR, N_WIDE

# A gene marks one state against another if its share there is this many times as large.
_MARKER_FOLD = 3.0
# This share of the genes is left out at each end, so that a few that contact induces are no evidence.
_TRIMMED = 0.25
_SHUFFLES = 24
_MOST_GENES = 1000  # the best detected are tested
# Without spillover, the best of three z-scores passes this in under one run of a thousand.
_CONVINCING = 4.0
# The weight of each neighbour, nearest first.
_CLOSENESS = np.pad(1 / np.arange(1, N_NEAR + 1), (0, N_WIDE - N_NEAR))


@dataclass(frozen=True)
class Evidence:
    z: float  # standard deviations above shuffled positions
    n_markers: int

    @property
    def found(self) -> bool:
        return self.z > _CONVINCING


def weigh_evidence(
    counts: sparse.csc_array, state: np.ndarray, around: np.ndarray, rng: np.random.Generator
) -> Evidence:
    """From some cells' `counts`, their `state`, and the states `around` them (cells x neighbours, nearest first).

    A gene's score is the sum over cells of (count - what the cell's state predicts) x (the closeness of neighbours
    whose state it marks). The null shuffles positions among each cell's own surroundings, which keeps domains and
    gradients as they are.
    """
    counts = counts[:, np.sort(np.argsort(-np.diff(counts.indptr), kind="stable")[:_MOST_GENES])]
    n_states, depth = max(state.max(), around.max()) + 1, counts.sum(1)
    totals = batch_sums(counts, state, n_states)
    exposure = np.maximum(totals.sum(1, keepdims=True), 1)
    profiles = totals / exposure
    # Own state x neighbour's state x genes. A molecule more or less must not make a marker.
    marks = (totals - 1)[None] / exposure[None] > _MARKER_FOLD * ((totals + 1) / exposure)[:, None]
    if not (tested := marks.any((0, 1))).any():
        return Evidence(0.0, 0)

    closeness = np.empty((len(state), _SHUFFLES + 1, n_states), dtype=np.float32)
    place = np.arange(len(state))[:, None] * n_states
    for turn in range(_SHUFFLES + 1):
        order = rng.permuted(around, axis=1) if turn else around
        sums = np.bincount((place + order).ravel(), np.tile(_CLOSENESS, len(state)), len(state) * n_states)
        closeness[:, turn] = sums.reshape(-1, n_states)

    scores, rows = np.zeros((counts.shape[1], _SHUFFLES + 1)), counts.tocsr()
    for own in np.unique(state):
        cells = np.flatnonzero(state == own)
        weights = closeness[cells].reshape(len(cells), -1)
        residuals = product(rows[cells].T, weights) - np.outer(profiles[own], depth[cells] @ weights)
        strength = marks[own] * profiles / np.sqrt(profiles[own] + 1 / exposure[own]) / np.sqrt(profiles + 1e-12)
        scores += np.einsum("gks,sg->gk", residuals.reshape(len(scores), -1, n_states), strength)

    scores = scores[tested]
    z = (scores - scores[:, 1:].mean(1, keepdims=True)) / (scores[:, 1:].std(1, keepdims=True) + 1e-12)
    cut = int(_TRIMMED * len(z))
    observed, *null = np.sort(z, axis=0)[cut : len(z) - cut].mean(0)
    return Evidence(float(observed / max(np.std(null, ddof=1), len(z) ** -0.5)), len(z))
