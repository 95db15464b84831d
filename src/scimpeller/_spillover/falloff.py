"""How many molecules a cell gets from a neighbour, by their distance."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from scimpeller._matrix.operations import with_data
from scimpeller._spillover.surroundings import N_NEAR, WIDE_WEIGHTS, Surroundings

# The quantiles of the near neighbours' distances at which the fall-off is fitted. It is linear between them.
_KNOTS = (0.01, 0.08, 0.2, 0.4, 0.65, 0.99)
# A gene is foreign to a state that has under this part of the highest state's share of it.
FOREIGN = 0.3
# The standard deviation of the genes' mobility around 1, before their counts are seen.
_MOBILITY_SD = 0.7


@dataclass(frozen=True)
class Falloff:
    """Cell j gives cell i about `share(distance) * sqrt(total_i * total_j)` molecules."""

    distance: np.ndarray
    share: np.ndarray
    wide: float  # the same for the whole wide background, with the mean total in it
    mobility: np.ndarray  # each gene's factor in the wide background: some lie far out in a cell's processes

    def expected(self, around: Surroundings, total: np.ndarray) -> np.ndarray:
        """Cells x sources: the molecules from each near neighbour, and last from the wide background."""
        shares = np.interp(around.distance, self.distance, self.share, right=0).astype(np.float32)
        return _pair_sizes(around, total) * np.column_stack([shares, around.known * np.float32(self.wide)])


def fit_falloff(
    counts: sparse.csr_array, around: Surroundings, state: np.ndarray, profiles: np.ndarray, total: np.ndarray
) -> Falloff:
    """A weighted regression of the `counts` of `around.cells`, over the genes that are foreign to each one's state.

    count ~ total * level[state, gene] + sum over sources of expected molecules * profile[source, gene].
    The levels are free, so only differences between cells of one state inform it, and it has one best solution.
    """
    knots = np.unique(np.quantile(around.distance, _KNOTS))
    design = _design(around, knots, state, total)
    n_terms, n_genes, own = design.shape[1], profiles.shape[1], state[around.cells]
    information, scores = np.zeros((n_genes, n_terms, n_terms)), np.zeros((n_genes, n_terms))
    for code in np.unique(own):
        rows, size = counts[own == code], total[around.cells[own == code]].astype(float)
        inputs = design[own == code].reshape(len(size), -1)
        inputs = inputs / size[:, None] - inputs.sum(0) / size.sum()
        level = (rows.sum(0) + 1) / size.sum()
        variance = np.maximum(with_data(rows, rows.data**2).T @ (1 / size) - level**2 * size.sum(), 0) / len(size)
        weight = (profiles[code] < FOREIGN * profiles.max(0)) / np.maximum(variance, level)
        gram = ((inputs.T * size) @ inputs).reshape(n_terms, len(profiles), n_terms, -1)
        information += np.einsum("asbt,sg,tg->gab", gram, profiles * weight, profiles, optimize=True)
        scores += np.einsum("gas,sg->ga", (rows.T @ inputs).reshape(n_genes, n_terms, -1), profiles * weight)

    root = np.linalg.cholesky(information.sum(0) + np.eye(n_terms)).T
    coefficients = optimize.nnls(root, np.linalg.solve(root.T, scores.sum(0)))[0]
    wide, surplus = coefficients[-1], scores[:, -1] - information[:, -1] @ coefficients
    mobility = 1 + wide * surplus / (wide**2 * information[:, -1, -1] + 1 / _MOBILITY_SD**2)
    return Falloff(knots, coefficients[:-1], float(wide), np.maximum(mobility, 0).astype(np.float32))


def _design(around: Surroundings, knots: np.ndarray, state: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Cells x terms x states: the molecules that a state would give if that term's coefficient were 1."""
    sizes, rows = _pair_sizes(around, total), np.arange(len(around.cells))
    terms = [sizes[:, :N_NEAR] * np.interp(around.distance, knots, unit, right=0) for unit in np.eye(len(knots))]
    terms.append(sizes[:, N_NEAR:] * around.wide_parts(total))
    return np.stack([around.by_group(molecules, rows, state, len(rows)) for molecules in terms], axis=1)


def _pair_sizes(around: Surroundings, total: np.ndarray) -> np.ndarray:
    """Cells x sources: the geometric mean of the two totals."""
    theirs = np.column_stack([total[around.neighbors[:, :N_NEAR]], total[around.neighbors] @ WIDE_WEIGHTS])
    return np.sqrt(total[around.cells, None] * theirs)
