"""Stage 9: the imputation autoencoder (eq. 11 to 14)."""

import numpy as np
import torch
from scipy import sparse

from scimpeller._encoders.adam import Adam
from scimpeller._encoders.gaegat.autoencoder import Autoencoder, descend, in_blocks, reconstruction_loss
from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._encoders.training import Best
from scimpeller._runtime.devices import fetch, put

_STEPS = 400
# Training stops after so many checks without a gain, so many steps apart.
_PATIENCE = 4
_CHECK_EVERY = 10
# The checks are on this share of the non-zero entries of so many cells.
_HIDDEN = 0.02
_CHECKED_CELLS = 1000


def cell_weights(graph: sparse.csr_array, labels: np.ndarray, settings: Gaegat) -> np.ndarray:
    """Eq. 11 and 12 as one weight for each cell: `sum(A @ E)` counts a cell's errors once for each edge to it."""
    return (settings.gamma1 * graph.sum(0) + settings.gamma2 * np.bincount(labels)[labels]).astype(np.float32)


def imputation_loss(
    model: Autoencoder, values: torch.Tensor, weights: torch.Tensor, by_cell: torch.Tensor, beta: float
) -> torch.Tensor:
    """Eq. 14, given each entry's `weights` from LTMG."""
    sparsity = torch.stack([parameter.abs().sum() for parameter in model.parameters()]).sum()
    return reconstruction_loss(model(values), values, weights + by_cell[:, None]) + beta * sparsity


def fit_imputation(
    values: torch.Tensor, weights: torch.Tensor, by_cell: np.ndarray, settings: Gaegat, rng: np.random.Generator
) -> tuple[Autoencoder, dict[str, np.ndarray]]:
    """The autoencoder at its best error on a few hidden non-zero entries, and that error at each check.

    Trained to the end it would learn to give back its input, zeros included, and impute nothing.
    """
    hidden = put(rng.random(values.shape, dtype=np.float32) < _HIDDEN, values.device) & (values > 0)
    hidden[_CHECKED_CELLS:] = False
    truth, values = fetch(values[hidden]), values * ~hidden
    model, cells = Autoencoder(values.mean(0)).to(values.device), put(by_cell, values.device)

    def loss(rows: torch.Tensor) -> torch.Tensor:
        return imputation_loss(model, values[rows], weights[rows], cells[rows], settings.beta * len(rows) / len(values))

    optimiser, n_steps = Adam(model.parameters()), settings.max_steps or _STEPS
    best, checked = Best(optimiser, _PATIENCE), fetch(hidden[:_CHECKED_CELLS])
    for step, _ in enumerate(descend(optimiser, loss, len(values), n_steps, settings.learning_rate / 2, rng), start=1):
        if step % _CHECK_EVERY == 0 or step == n_steps:
            guess = in_blocks(model, values[:_CHECKED_CELLS], values.device)[checked]
            if best.is_past(step, float(np.square(guess - truth).sum()) / max(len(truth), 1)):
                break
    return model, best.restore()
