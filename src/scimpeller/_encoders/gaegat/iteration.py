"""Stage 8: rounds of feature autoencoder, cell graph, graph autoencoder and clusters, until they settle (eq. 10)."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from scimpeller._encoders.adam import Adam
from scimpeller._encoders.gaegat.autoencoder import WIDTHS, Autoencoder, descend, in_blocks, reconstruction_loss
from scimpeller._encoders.gaegat.cluster_autoencoders import reconstruct_by_cluster
from scimpeller._encoders.gaegat.clusters import cluster_count, k_means
from scimpeller._encoders.gaegat.graph_autoencoder import GraphAutoencoder, GraphEncoder
from scimpeller._encoders.gaegat.rounds import Rounds
from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._features.batch_mixing import mix_batches
from scimpeller._graphs.adjacency import from_table, unweighted
from scimpeller._graphs.neighbors import nearest
from scimpeller._graphs.prune import prune
from scimpeller._runtime.devices import put
from scimpeller._runtime.progress import stage

# Steps in the first round, and in each later one.
_FEATURE_STEPS = (120, 10)
_GRAPH_STEPS = (40, 5)


@dataclass(frozen=True)
class Structure:
    """What the rounds found."""

    latent: np.ndarray
    graph: sparse.csr_array
    embedding: np.ndarray
    labels: np.ndarray
    graph_encoder: GraphEncoder
    rounds: dict[str, np.ndarray]


def iterate(
    values: torch.Tensor, weights: torch.Tensor, batch: np.ndarray, settings: Gaegat, rng: np.random.Generator
) -> Structure:
    """`values` is cells x genes on the log scale, and `weights` their weights in the feature autoencoder's loss."""
    seed, rounds, device = int(rng.integers(2**31)), Rounds(settings.max_rounds), values.device
    features = Autoencoder(values.mean(0)).to(device)
    optimiser, graphs = Adam(features.parameters()), GraphAutoencoder(WIDTHS[1], settings.n_heads, device)
    with stage("Clustering") as advance:
        for number in range(settings.max_rounds):

            def loss(rows: torch.Tensor, values: torch.Tensor = values) -> torch.Tensor:
                return reconstruction_loss(features(values[rows]), values[rows], weights[rows])

            rate = 2e-4 if number else 1e-3
            losses = list(descend(optimiser, loss, len(values), _FEATURE_STEPS[number > 0], rate, rng))
            latent = in_blocks(features.encode, values, device)
            latent = mix_batches((latent - latent.mean(0)) / (np.sqrt(latent.var(0).sum()) / 4 + 1e-6), batch, rng)
            graph = from_table(prune(*nearest(latent, settings.n_neighbors)))
            blended = rounds.blend(graph)
            embedding = latent
            if settings.graph_autoencoder:
                embedding = graphs.fit(put(latent, device), graph, _GRAPH_STEPS[number > 0], rng)
            if number == 0:
                n_clusters = settings.n_clusters or cluster_count(blended, seed)
            labels = k_means(embedding, n_clusters, seed, rounds.labels)
            advance((number + 1) / settings.max_rounds)
            if rounds.end(labels, float(losses[-1])):
                break
            rebuilt = in_blocks(features, values, device).clip(0)
            values = put(reconstruct_by_cluster(features, rebuilt, labels, rng), device)
    return Structure(latent, unweighted(graph), embedding, labels, graphs.encoder, rounds.figures())
