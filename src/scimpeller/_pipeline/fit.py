"""Fitting the default model. The steps are numbered as in docs/methods.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scimpeller._encoders.fit import FittedEncoder, train_encoder
from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._encoders.vetting import vetted_embedding
from scimpeller._features.folds import deal_sample
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.sample import Cells, choose_cells
from scimpeller._features.training_data import training_data
from scimpeller._gene_model.fit import fit_genes
from scimpeller._matrix.data import Data
from scimpeller._matrix.split import Split
from scimpeller._pipeline.clusters import SampleClusters, cluster_sample
from scimpeller._pipeline.methods import Settings
from scimpeller._pipeline.model import FittedModel


@dataclass(frozen=True)
class Fit:
    """A model, and what its fitting showed."""

    model: FittedModel
    cells: Cells
    loss: dict[str, np.ndarray]
    clusters: SampleClusters | None


def fit(data: Data, settings: Settings, gene_graph: GeneGraph, seed: int, device: Any) -> Fit:
    rng, cells = np.random.default_rng(seed), choose_cells(data, seed)
    parts = deal_sample(data, cells, Split(seed, data.has_counts))  # 1. split
    training = training_data(parts, cells.sampled(), data.common, gene_graph, rng)  # 2. features
    network, loss = train_encoder(settings, training, data.common, device, rng)  # 3. encode
    embedding = vetted_embedding(network, training)  # 4. vet
    held_out_genes, genes, embedding = fit_genes(training, embedding, data.has_counts, rng)  # 5. regress, 6. refine

    encoder = FittedEncoder.of(network, embedding, parts.depth)
    profile = parts.train.sum(0, dtype=float) / parts.depth.sum(dtype=float) * data.common
    model = FittedModel(settings, training.feature_map, encoder, genes, held_out_genes, profile)
    if not isinstance(settings, Gaegat):
        return Fit(model, cells, loss, None)
    return Fit(
        model, cells, loss, cluster_sample(embedding.values[-1], held_out_genes.coefficients, parts, settings, seed)
    )
