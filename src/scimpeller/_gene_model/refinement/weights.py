"""The refinement's weights, fitted to held-out molecules under a log-normal prior that the genes share."""

import numpy as np

from scimpeller._gene_model.refinement.entries import EXPECTED, HELD, OBSERVED, RATE, WEIGHT, SampledEntries
from scimpeller._gene_model.refinement.rings import N_TERMS
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.workers import run

_N_STEPS = 10
_START = np.log([0.1, 0.02, 0.003, 0.003, 0.002])


def fit_weights(panels: list[SampledEntries], allowed: np.ndarray, level: np.ndarray) -> np.ndarray:
    """Genes x terms weights, zero where not `allowed`.

    Newton steps on the log weights alternate with fitting their prior, whose mean is a line in the genes' log `level`.
    """
    trend = np.column_stack([np.ones(len(level)), np.log(level) - np.log(level).mean()])
    mean, variance = np.tile(_START, (len(level), 1)), np.full(N_TERMS, 4.0)
    log_weights, reach = mean.copy(), np.full(mean.shape, 1.5)
    previous, diagonal = np.zeros(mean.shape), np.arange(N_TERMS)
    cuts = np.cumsum([len(panel.stops) for panel in panels])[:-1]
    for _ in range(_N_STEPS):
        weights = (np.exp(log_weights) * allowed).astype(np.float32)
        gradient, information = map(np.concatenate, zip(*run(_derivatives, panels, np.split(weights, cuts))))
        information[:, diagonal, diagonal] += 1 / variance
        covariance = np.linalg.inv(information)
        step = np.einsum("gij,gj->gi", covariance, gradient - (log_weights - mean) / variance)
        reach = np.where(step * previous < 0, reach * 0.6, reach)
        previous = np.clip(step, -reach, reach)
        log_weights = np.clip(log_weights + previous, -14, 7)
        for term in np.flatnonzero(allowed.sum(0) >= 10):
            genes = allowed[:, term]
            # Genes count by how much their own data says, which makes EM converge in a few steps.
            known = np.maximum(1 - covariance[genes, term, term] / variance[term], 1e-3)
            gap = (log_weights - mean)[genes, term]
            line = np.linalg.solve((trend[genes].T * known) @ trend[genes] + 3 * np.eye(2), trend[genes].T @ gap)
            mean[:, term] += np.clip(trend @ line, -1, 1)
            variance[term] = np.clip((gap @ gap + 20) / (known.sum() + 10), 0.3, 6)
    return (np.exp(log_weights) * allowed).astype(np.float32)


def _derivatives(entries: SampledEntries, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gradient, information = np.zeros(weights.shape), np.zeros((*weights.shape, N_TERMS))
    scratch = np.empty((N_TERMS + 4, 512), dtype=np.float32)
    worth = np.zeros((len(weights), 2))
    _accumulate(entries.table, entries.starts, entries.stops, weights, scratch, gradient, information, worth)
    # A sample with weights holds less information than the entries it stands for.
    temper = worth[:, 0] / np.maximum(worth[:, 1], 1e-30)
    return gradient * temper[:, None], information * temper[:, None, None]


@kernel
def _accumulate(
    table: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
    worth: np.ndarray,
) -> None:
    """The Poisson log-likelihood's gradient and Fisher information in the log weights, in loops that vectorise."""
    above, beneath, error, mass = scratch[N_TERMS], scratch[N_TERMS + 1], scratch[N_TERMS + 2], scratch[N_TERMS + 3]
    for gene in range(len(weights)):
        for start in range(starts[gene], stops[gene], len(above)):
            size = min(len(above), stops[gene] - start)
            held, rate, weight = table[HELD, start:], table[RATE, start:], table[WEIGHT, start:]
            for j in range(size):
                above[j], beneath[j] = 1, 1
            for term in range(N_TERMS):
                w, observed, expected = (
                    weights[gene, term],
                    table[OBSERVED + term, start:],
                    table[EXPECTED + term, start:],
                )
                for j in range(size):
                    above[j] += w * observed[j]
                    beneath[j] += w * expected[j]
            for j in range(size):
                mass[j] = weight[j] * rate[j] * above[j] / beneath[j]
                error[j] = weight[j] * held[j] - mass[j]
            for term in range(N_TERMS):
                w, observed, expected = (
                    weights[gene, term],
                    table[OBSERVED + term, start:],
                    table[EXPECTED + term, start:],
                )
                slope, first, second, third = scratch[term], np.float32(0), np.float32(0), np.float32(0)
                for j in range(size):
                    slope[j] = w * (observed[j] / above[j] - expected[j] / beneath[j])
                    first += error[j] * slope[j]
                    second += mass[j] * slope[j] * slope[j]
                    third += mass[j] * slope[j] * slope[j] * weight[j]
                gradient[gene, term] += first
                worth[gene, 0] += second
                worth[gene, 1] += third
                for other in range(term + 1):
                    partner, cross = scratch[other], np.float32(0)
                    for j in range(size):
                        cross += mass[j] * slope[j] * partner[j]
                    information[gene, term, other] += cross
                    information[gene, other, term] = information[gene, term, other]
