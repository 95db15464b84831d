"""Stage 7: one autoencoder for each cluster."""

from copy import deepcopy

import numpy as np
import torch

from scimpeller._encoders.adam import Adam
from scimpeller._encoders.gaegat.autoencoder import BATCH_SIZE, Autoencoder, descend, in_blocks, reconstruction_loss
from scimpeller._runtime.devices import device_of, put

_LEARNING_RATE = 2e-4


def reconstruct_by_cluster(
    start: Autoencoder, values: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each cluster's `values` through a copy of `start` trained for an epoch on that cluster alone.

    Starting from the feature autoencoder is what lets a cluster of a few cells have one too.
    """
    out, own, device = np.empty_like(values), deepcopy(start), device_of(start)
    optimiser = Adam(own.parameters())
    initial = optimiser.values.clone()
    for label in np.unique(labels):
        part = put(values[labels == label], device)
        optimiser.restart(initial)

        def loss(rows: torch.Tensor, part: torch.Tensor = part) -> torch.Tensor:
            return reconstruction_loss(own(part[rows]), part[rows], 1.0)

        list(descend(optimiser, loss, len(part), -(-len(part) // BATCH_SIZE), _LEARNING_RATE, rng))
        out[labels == label] = in_blocks(own, part, device).clip(0)
    return out
