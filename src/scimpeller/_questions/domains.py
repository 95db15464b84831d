"""The steps from the cells' embedding to domains of tissue."""

import numpy as np
from scipy import sparse

from scimpeller._graphs.adjacency import smooth
from scimpeller._questions.mixture import Fit, Sample
from scimpeller._runtime.workers import in_rows, run

_DIMENSIONS = 20
_FIT_CELLS = 10_000
_STARTS = 8
_FIRST_COMPONENTS = 24
_MOST_CHOSEN = 20
CELLS_PER_DOMAIN = 10  # at least, on average
# A further domain must gain this share of what the most distinct one gains.
_PRICE = 0.55
# There are no domains unless one gains so many times more than any does with the cells shuffled.
_ABOVE_CHANCE = 1.5
_VOTES_PER_RING = 3


def find_domains(
    embedding: np.ndarray, graph: sparse.csr_array, n_domains: int | None, n_rings: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's domain, numbered from the largest, and its probability."""
    rng, embedding = np.random.default_rng(seed), embedding[:, :_DIMENSIONS]
    niche, chosen = smooth(graph, embedding, n_rings), rng.permutation(len(embedding))[:_FIT_CELLS]
    sample = Sample(niche[chosen])
    starts = _merging_fits(sample, max(_FIRST_COMPONENTS, round(1.2 * (n_domains or 0))), rng)
    if n_domains is None:
        shuffled = Sample(smooth(graph, rng.permutation(embedding), n_rings)[chosen])
        most = min(_MOST_CHOSEN, len(embedding) // CELLS_PER_DOMAIN)
        by_chance = _best_gains(_merging_fits(shuffled, _FIRST_COMPONENTS, rng, n_starts=2))
        n_domains = choose_number(_best_gains(starts)[:most], by_chance[:most])
    fits = run(sample.converged, [fits[:n_domains][-1] for fits in starts])
    mixture = max(fits, key=lambda fit: fit.gain).mixture

    memberships = in_rows(lambda rows: mixture.memberships(sample.whitened(niche[rows]))[0].T, len(niche))
    memberships = smooth(graph, memberships, _VOTES_PER_RING * n_rings)
    return _numbered_by_size(memberships.argmax(1)), np.minimum(memberships.max(1), 1)


def choose_number(gains: np.ndarray, by_chance: np.ndarray) -> int:
    """From the gains in likelihood with 1, 2, ... components, in the tissue and with its cells shuffled."""
    largest_step = np.diff(gains).max(initial=0)
    if largest_step <= _ABOVE_CHANCE * np.diff(by_chance).max(initial=0):
        return 1
    return int(np.argmax(gains - _PRICE * largest_step * np.arange(len(gains)))) + 1


def _merging_fits(
    sample: Sample, n_components: int, rng: np.random.Generator, n_starts: int = _STARTS
) -> list[list[Fit]]:
    return run(lambda own: sample.merging_fits(n_components, own), rng.spawn(n_starts))


def _best_gains(starts: list[list[Fit]]) -> np.ndarray:
    return np.array([max(fit.gain for fit in of_one_size) for of_one_size in zip(*starts)])


def _numbered_by_size(label: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(-np.bincount(label), kind="stable"))[label]
