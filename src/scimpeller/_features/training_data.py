"""All that an encoder and the gene model are fitted to."""

from dataclasses import dataclass

import numpy as np

from scimpeller._features.basis import fit_basis
from scimpeller._features.feature_map import FeatureMap, View, fit_feature_map
from scimpeller._features.folds import Folds
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.sample import Cells
from scimpeller._matrix.split import N_FOLDS
from scimpeller._runtime.progress import stage
from scimpeller._runtime.workers import run


@dataclass(frozen=True)
class TrainingData:
    parts: Folds
    sample: Cells
    feature_map: FeatureMap
    views: list[View]  # for each fold, from the other folds; and last from all folds together


@stage("Finding features")
def training_data(
    parts: Folds, sample: Cells, common: np.ndarray, gene_graph: GeneGraph, rng: np.random.Generator
) -> TrainingData:
    """Fit the feature map to the `common` genes of all folds, and see the sample through it without each fold."""
    candidates, spatial = np.flatnonzero(common), sample.spatial_graph
    basis = fit_basis(parts.train, parts.depth, candidates, spatial, gene_graph.n_top_genes, gene_graph.n_pcs, rng)
    inputs = parts.train[:, basis.genes] + parts.missing[:, basis.genes] * np.nan
    components = basis.project(inputs, parts.depth)
    feature_map = fit_feature_map(basis, components, parts.depth, sample, gene_graph)

    def view_without(fold: int | None) -> View:
        if fold is None:
            return feature_map.view(components, parts.depth, sample)[0]
        depth = np.maximum(parts.depth - parts.folds.depth[fold], 0)
        others = inputs - parts.folds.counts[fold][:, basis.genes]
        return feature_map.view(basis.project(others, depth), depth, sample)[0]

    return TrainingData(parts, sample, feature_map, run(view_without, [*range(N_FOLDS), None]))
