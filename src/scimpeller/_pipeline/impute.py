"""The whole run, for each objective and for a saved model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.sample import choose_cells
from scimpeller._matrix.data import Data
from scimpeller._matrix.fingerprints import Fingerprints
from scimpeller._pipeline.clusters import cluster_all_cells
from scimpeller._pipeline.fit import fit
from scimpeller._pipeline.joined_panels import fill_gaps
from scimpeller._pipeline.methods import Settings
from scimpeller._pipeline.model import FittedModel
from scimpeller._pipeline.outcome import Outcome
from scimpeller._pipeline.predict import predict
from scimpeller._pipeline.published import published_impeller
from scimpeller._pipeline.transfer import check_coverage, transfer


@dataclass(frozen=True)
class Wanted:
    """What the user asked of the result."""

    uncertainty: bool = False
    smooth: bool = False

    def of(self, model: FittedModel) -> FittedModel:
        return model.smoothed() if self.smooth else model


def impute_by_training(
    data: Data, settings: Settings, gene_graph: GeneGraph, objective: str, seed: int, device: Any, wanted: Wanted
) -> Outcome:
    if objective == "molecules":
        fitted = fit(data, settings, gene_graph, seed, device)
        outcome = predict(wanted.of(fitted.model), data, fitted.cells, seed, device, wanted.uncertainty)
        if fitted.clusters is not None:
            found = cluster_all_cells(fitted.clusters, fitted.model, data, fitted.cells, outcome.embedding, device)
            outcome = replace(outcome, clustering=found)
        expression = fill_gaps(outcome.expression, data, seed, device)
        return replace(outcome, expression=expression, curve=fitted.loss)
    if isinstance(settings, Gaegat):
        from scimpeller._pipeline.published_gaegat import published_gaegat

        return published_gaegat(data, settings, seed, device)
    return published_impeller(data, settings, gene_graph, seed, device)


def impute_by_model(
    model: FittedModel,
    trained_on: Fingerprints,
    position: np.ndarray,
    listed: np.ndarray,
    data: Data,
    seed: int,
    device: Any,
    wanted: Wanted,
) -> tuple[Outcome, np.ndarray]:
    """The outcome, and whether each gene is unknown to the model. `position` and `listed` are as in `transfer`."""
    check_coverage(model, listed)
    unknown = ~np.isin(np.arange(data.n_genes), position)
    measures_common = data.measures_common & ~unknown.any()
    data = replace(data, common=data.common & ~unknown, measures_common=measures_common, fixed_gene_graph=None)
    model = transfer(model, position, listed, data.n_genes)
    outcome = predict(wanted.of(model), data, choose_cells(data, seed), seed, device, wanted.uncertainty, unknown)
    return replace(outcome, seen_before=trained_on.recur_in(data.counts, position)), unknown
