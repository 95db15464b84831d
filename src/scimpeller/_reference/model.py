"""From a panel and a reference to a model of any of the reference's genes, checked on the genes that they share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from scimpeller._reference.blend import Blend, fit_blend
from scimpeller._reference.inputs import LeftOut, Panel, ReferenceGenes
from scimpeller._reference.linear import correlations, log_normalised, without_depth
from scimpeller._reference.predictors import Predictors
from scimpeller._reference.trust import Trust, clues
from scimpeller._runtime.workers import run

# Fewer shared genes cannot both predict and check.
LEAST_SHARED = 8
# Unless this share of the shared genes varies with the others in the reference, it has no structure to carry over.
_LEAST_COVARYING = 0.15


@dataclass(frozen=True)
class Validation:
    """One entry for each shared gene, from the turn that left it out."""

    r: np.ndarray  # between its prediction and its log-normalised counts
    expected_r: np.ndarray  # what it would have been told to expect
    beyond_depth: np.ndarray  # `r` without the part that depth explains
    from_panel: np.ndarray  # `beyond_depth` of a regression on the panel's own cells, which has seen the gene
    observed: np.ndarray  # sampled cells x genes: counts
    predicted: np.ndarray  # likewise

    @property
    def transfer(self) -> float:
        """How much of what the other genes tell about a gene the reference brings along."""
        return float(self.beyond_depth.mean() / max(self.from_panel.mean(), 1e-6))


@dataclass(frozen=True)
class PredictedGenes:
    coefficients: np.ndarray  # the panel's features x genes; zero for a flat gene
    level: np.ndarray  # each gene's mean share of the panel's depth
    expected_r: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["PredictedGenes"]) -> "PredictedGenes":
        return cls(*(np.hstack(arrays) for arrays in zip(*(vars(part).values() for part in parts))))


@dataclass(frozen=True)
class ReferenceModel:
    panel: Panel
    predictors: Predictors
    blend: Blend
    trust: Trust
    typical_level: float  # of a shared gene on the panel
    has_structure: bool
    validation: Validation

    def fit_genes(self, genes: ReferenceGenes) -> PredictedGenes:
        predictors = self.predictors
        fit, is_explained = predictors.explained(genes)
        is_explained &= self.has_structure
        coefficients = self.blend.combine(predictors.coefficients(genes)) * is_explained
        level = predictors.level(genes)
        shares = self.blend.unsmoothed_shares(predictors.features, predictors.depth, coefficients, level)
        expected_r = self.trust.expected_r(clues(shares, predictors.depth, fit, self.typical_level)) * is_explained
        return PredictedGenes(coefficients, level, expected_r)


def fit_reference_model(
    panel: Panel, sample: np.ndarray, shared: ReferenceGenes, turns: list[LeftOut]
) -> ReferenceModel:
    """`sample` are the cells of the `panel` that the `turns` hold."""
    typical_level = float(np.median(np.square(panel.features[sample, : panel.n_shared]).mean(0)))
    hidden = [shared.columns(turn.genes) for turn in turns]
    predictors = run(partial(_without_genes, shared), turns)
    coefficients = run(Predictors.coefficients, predictors, hidden)
    blend = fit_blend(turns, coefficients)
    has_structure = bool(np.concatenate(run(Predictors.covaries, predictors, hidden)).mean() > _LEAST_COVARYING)
    checked = run(partial(_check, blend, typical_level, has_structure), turns, predictors, hidden, coefficients)

    order = np.argsort(np.concatenate([turn.genes for turn in turns]))
    r, beyond_depth, from_panel, observed, predicted, gene_clues, is_explained = (
        np.hstack(arrays)[..., order] for arrays in zip(*checked)
    )
    known = is_explained if is_explained.sum() > 1 else slice(None)
    trust = Trust.fit(gene_clues.T[known], r[known])
    validation = Validation(
        r, trust.expected_r(gene_clues.T) * is_explained, beyond_depth, from_panel, observed, predicted
    )
    return ReferenceModel(
        panel, Predictors(panel, sample, shared), blend, trust, typical_level, has_structure, validation
    )


def _without_genes(shared: ReferenceGenes, turn: LeftOut) -> Predictors:
    kept = np.setdiff1d(np.arange(len(shared.follows)), turn.genes)
    return Predictors(turn.panel, np.arange(len(turn.observed)), shared.columns(kept))


def _check(
    blend: Blend,
    typical_level: float,
    has_structure: bool,
    turn: LeftOut,
    predictors: Predictors,
    genes: ReferenceGenes,
    coefficients: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Predict a turn's genes just as unmeasured ones are, and compare. Genes are the last axis of each result."""
    depth, (fit, is_explained) = turn.panel.depth, predictors.explained(genes)
    is_explained &= has_structure
    coefficients, level = blend.combine(coefficients) * is_explained, predictors.level(genes)
    shares = blend.shares(turn.panel, coefficients, level)
    observed, predicted = log_normalised(turn.observed, depth), np.sqrt(shares)
    r = correlations(observed, predicted) * is_explained
    observed = without_depth(observed, depth)
    beyond_depth = correlations(observed, without_depth(predicted, depth)) * is_explained
    from_panel = correlations(observed, predictors.in_panel.left_out(observed))
    unsmoothed = blend.unsmoothed_shares(turn.panel.features, depth, coefficients, level)
    gene_clues = clues(unsmoothed, depth, fit, typical_level)
    return r, beyond_depth, from_panel, turn.observed, shares * depth[:, None], gene_clues.T, is_explained
