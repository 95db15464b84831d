"""Choosing how to combine the predictors, by how well each does on shared genes that were left out."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from scimpeller._graphs.neighbors import unit_rows
from scimpeller._reference.contrast import to_shares
from scimpeller._reference.inputs import LeftOut, Panel
from scimpeller._reference.linear import log_normalised, without_depth
from scimpeller._runtime.products import product

# The blend that is assumed before any gene is seen, and how many left-out genes that is worth.
_USUAL_WEIGHTS = np.array([0.25, 0.2, 0.15, 0.4])
_USUAL_SMOOTHING = np.array([0.3, 0.1])
_PRIOR_GENES = 30


@dataclass(frozen=True)
class Blend:
    weights: np.ndarray  # of the predictors; they sum to 1
    smoothing: np.ndarray  # the part of a cell's value that comes from each graph's neighbours

    def combine(self, coefficients: np.ndarray) -> np.ndarray:
        """Features x genes, from predictors x features x genes."""
        return np.tensordot(self.weights, coefficients, 1).astype(np.float32)

    def shares(self, panel: Panel, coefficients: np.ndarray, level: np.ndarray) -> np.ndarray:
        """Cells x genes shares from combined `coefficients`, with each gene's `level` as their mean."""
        own = panel.features @ coefficients
        roots = own * np.float32(1 - self.smoothing.sum())
        for part, graph in zip(self.smoothing, panel.graphs):
            roots += np.float32(part) * product(graph, own)
        return to_shares(roots, panel.depth, level)


def fit_blend(turns: list[LeftOut], coefficients: list[np.ndarray]) -> Blend:
    """From each turn's predictors x features x genes `coefficients` for the genes that it left out."""
    targets = [without_depth(log_normalised(turn.observed, turn.panel.depth), turn.panel.depth) for turn in turns]
    depths, n_graphs = [turn.panel.depth for turn in turns], len(turns[0].panel.graphs)

    by_predictor = [turn.panel.features @ found for turn, found in zip(turns, coefficients)]
    weights = _best_mixture(by_predictor, targets, depths, _USUAL_WEIGHTS)

    own = [np.tensordot(weights, roots, 1).astype(np.float32) for roots in by_predictor]
    by_graph = [np.stack([roots, *(product(g, roots) for g in turn.panel.graphs)]) for turn, roots in zip(turns, own)]
    usual = _USUAL_SMOOTHING[:n_graphs]
    parts = _best_mixture(by_graph, targets, depths, np.array([1 - usual.sum(), *usual]))
    return Blend(weights, parts[1:])


def _best_mixture(
    candidates: list[np.ndarray], targets: list[np.ndarray], depths: list[np.ndarray], usual: np.ndarray
) -> np.ndarray:
    """The weights of the candidates (each turn's candidates x cells x genes) with the best mean correlation."""
    grams, crosses = [], []
    for values, target, depth in zip(candidates, targets, depths):
        values = np.stack([without_depth(candidate, depth) for candidate in values])
        grams.append(np.einsum("aij,bij->jab", values, values))
        crosses.append(np.einsum("aij,ij->ja", values, unit_rows(target.T).T))
    gram, cross = np.concatenate(grams, dtype=float), np.concatenate(crosses, dtype=float)

    def loss(weights: np.ndarray) -> float:
        return -float(np.sum(cross @ weights / np.sqrt(gram @ weights @ weights + 1e-20)))

    to_one = optimize.LinearConstraint(np.ones(len(usual)), 1, 1)
    best = optimize.minimize(loss, usual, method="SLSQP", bounds=optimize.Bounds(0, 1), constraints=to_one).x
    return (len(gram) * best + _PRIOR_GENES * usual) / (len(gram) + _PRIOR_GENES)
