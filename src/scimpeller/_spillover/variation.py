"""How far a cell's own level of a gene varies about its state's."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from scimpeller._matrix.operations import batch_sums, with_data
from scimpeller._spillover.profiles import shares

# Uneven spillover is in the counts' variance too. These parts of it are taken to be the cells' own.
_OWN_BURST = 0.3
_OWN_DISPERSION = 0.5
_LEAST_MOLECULES = 4  # of a gene in a state, to count


@dataclass(frozen=True)
class Variation:
    """A rate of mean m has the variance burst * m + dispersion * m^2."""

    burst: float
    dispersion: float


def fit_variation(counts: sparse.csc_array, state: np.ndarray) -> Variation:
    """A weighted regression over states and genes, since E[y (y - 1)] - m^2 is the variance of the rate."""
    n_states, depth = state.max() + 1, counts.sum(1, dtype=float)
    totals = batch_sums(counts, state, n_states)
    pairs = batch_sums(with_data(counts, counts.data * (counts.data - 1)), state, n_states)
    squares = np.bincount(state, depth**2)[:, None] * shares(totals) ** 2
    mean = totals / np.maximum(np.bincount(state), 1)[:, None]
    weight = (totals >= _LEAST_MOLECULES) / (np.sqrt(squares + 0.3 * totals + 1e-9) * (1 + mean))
    design = np.column_stack([(totals * weight).ravel(), (squares * weight).ravel()])
    burst, dispersion = optimize.nnls(design, ((pairs - squares) * weight).ravel())[0]
    return Variation(_OWN_BURST * float(burst), _OWN_DISPERSION * float(dispersion))
