"""From a panel and a reference to a model of any of the reference's genes, checked on the genes that they share."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from scimpeller._reference.blend import Blend, fit_blend
from scimpeller._reference.contrast import match_contrast, to_shares
from scimpeller._reference.inputs import LeftOut, Panel, ReferenceGenes
from scimpeller._reference.linear import correlations, log_normalised, without_depth
from scimpeller._reference.predictors import Predictors
from scimpeller._reference.trust import Trust, fit_trust
from scimpeller._runtime.workers import run

# Fewer shared genes cannot both predict and check.
LEAST_SHARED = 8
# A reference has no structure to carry over, unless shared genes with this part of its detections vary with others.
_LEAST_COVARYING = 0.15


@dataclass(frozen=True)
class Validation:
    """Of the shared genes, each from the turn that left it out."""

    r: np.ndarray  # between its prediction and its log-normalised counts
    expected_r: np.ndarray  # what it would have been told to expect
    transfer: float  # the part of what the other genes tell about a gene that the reference brings along
    observed: np.ndarray  # sampled cells x genes: counts
    predicted: np.ndarray  # likewise


class _Check(NamedTuple):
    """Of one turn. Genes are the last axis of each array."""

    r: np.ndarray
    beyond_depth: np.ndarray  # `r` without the part that depth explains
    from_panel: np.ndarray  # `beyond_depth` of a regression on the panel's own cells, which has seen the gene
    fit: np.ndarray  # in the reference
    is_explained: np.ndarray
    observed: np.ndarray
    predicted: np.ndarray
    unsmoothed: np.ndarray  # shares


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
    has_structure: bool
    validation: Validation

    def fit_genes(self, genes: ReferenceGenes) -> PredictedGenes:
        predictors = self.predictors
        fit, is_explained = predictors.explained(genes)
        is_explained &= self.has_structure
        coefficients, level = _finish(self.blend, predictors, genes, predictors.coefficients(genes) * is_explained)
        shares = to_shares(predictors.features @ coefficients, predictors.depth, level)
        expected_r = self.trust.expected_r(shares, fit) * is_explained
        return PredictedGenes(coefficients, level, expected_r)


def fit_reference_model(
    panel: Panel, sample: np.ndarray, shared: ReferenceGenes, turns: list[LeftOut]
) -> ReferenceModel:
    """`sample` are the cells of the `panel` that the `turns` hold."""
    hidden = [shared.columns(turn.genes) for turn in turns]
    predictors = run(partial(_without_genes, shared), turns)
    coefficients = run(Predictors.coefficients, predictors, hidden)
    blend = fit_blend(turns, coefficients)
    covaries = np.concatenate(run(Predictors.covaries, predictors, hidden))
    n_detected = np.concatenate([np.count_nonzero(genes.observed, axis=0) for genes in hidden])
    has_structure = bool(np.average(covaries, weights=n_detected + 1) > _LEAST_COVARYING)
    checks = run(partial(_check, blend, has_structure), turns, predictors, hidden, coefficients)

    order = np.argsort(np.concatenate([turn.genes for turn in turns]))
    check = _Check(*(np.hstack(arrays)[..., order] for arrays in zip(*checks)))
    trust, expected_r = fit_trust(check.unsmoothed, panel.depth[sample], check.fit, check.r, check.is_explained)
    transfer = float(check.beyond_depth.mean() / max(check.from_panel.mean(), 1e-6))
    validation = Validation(check.r, expected_r, transfer, check.observed, check.predicted)
    return ReferenceModel(panel, Predictors(panel, sample, shared), blend, trust, has_structure, validation)


def _finish(
    blend: Blend, predictors: Predictors, genes: ReferenceGenes, coefficients: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The genes' final coefficients and levels, from each predictor's."""
    target = predictors.nearest_shares(genes)
    return match_contrast(predictors.features, predictors.depth, blend.combine(coefficients), target)


def _without_genes(shared: ReferenceGenes, turn: LeftOut) -> Predictors:
    kept = np.setdiff1d(np.arange(len(shared.follows)), turn.genes)
    return Predictors(turn.panel, np.arange(len(turn.observed)), shared.columns(kept))


def _check(
    blend: Blend,
    has_structure: bool,
    turn: LeftOut,
    predictors: Predictors,
    genes: ReferenceGenes,
    coefficients: np.ndarray,
) -> _Check:
    """Predict a turn's genes just as unmeasured ones are, and compare."""
    depth, (fit, is_explained) = turn.panel.depth, predictors.explained(genes)
    is_explained &= has_structure
    coefficients, level = _finish(blend, predictors, genes, coefficients * is_explained)
    shares = blend.shares(turn.panel, coefficients, level)
    logged, roots = log_normalised(turn.observed, depth), np.sqrt(shares)
    residuals = without_depth(logged, depth)
    return _Check(
        r=correlations(logged, roots) * is_explained,
        beyond_depth=correlations(residuals, without_depth(roots, depth)) * is_explained,
        from_panel=correlations(residuals, predictors.in_panel.left_out(residuals)),
        fit=fit,
        is_explained=is_explained,
        observed=turn.observed,
        predicted=shares * depth[:, None],
        unsmoothed=to_shares(turn.panel.features @ coefficients, depth, level),
    )
