"""Stage 3: the feature autoencoder (eq. 3, with the LTMG regulariser). The later autoencoders have its shape."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from scimpeller._encoders.adam import Adam
from scimpeller._encoders.training import accumulate, mini_batches, schedule
from scimpeller._runtime.devices import BatchSize, by_rows, put

WIDTHS = (512, 128)  # the paper's
BATCH_SIZE = 96


class Autoencoder(nn.Module):
    """Genes -> 512 -> 128 -> 512 -> genes, around each gene's `mean`."""

    mean: torch.Tensor

    def __init__(self, mean: torch.Tensor) -> None:
        super().__init__()
        wide, narrow = WIDTHS
        self.register_buffer("mean", mean.cpu())
        self.encoder = nn.Sequential(nn.Linear(len(mean), wide), nn.ReLU(), nn.Linear(wide, narrow))
        self.expand = nn.Sequential(nn.Linear(narrow, wide), nn.ReLU())
        self.output = nn.Linear(wide, len(mean))

    def encode(self, values: torch.Tensor) -> torch.Tensor:
        return self.encoder(values - self.mean)

    def hidden(self, values: torch.Tensor) -> torch.Tensor:
        return self.expand(self.encode(values))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return self.output(self.hidden(values)) + self.mean


def state_weights(states: torch.Tensor, alpha: float) -> torch.Tensor:
    r"""$(1 - \alpha) \sum (X - \hat X)^2 + \alpha \sum (X - \hat X)^2 \circ TRS$, as one weight for each entry."""
    return (1 - alpha) + alpha * states


def reconstruction_loss(output: torch.Tensor, values: torch.Tensor, weights: torch.Tensor | float) -> torch.Tensor:
    return ((output - values).square() * weights).sum()


def descend(
    optimiser: Adam,
    loss: Callable[[torch.Tensor], torch.Tensor],
    n_cells: int,
    n_steps: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> Iterator[torch.Tensor]:
    """Take `n_steps` on the summed `loss` of mini-batches of rows, giving the loss per cell after each."""
    size = BatchSize(2 * BATCH_SIZE)

    def backward(rows: torch.Tensor, part: slice) -> torch.Tensor:
        value = loss(rows[part]) / len(rows)
        value.backward()
        return value.detach()

    for step, rows in zip(range(1, n_steps + 1), mini_batches(n_cells, BATCH_SIZE, rng)):
        values = accumulate(optimiser, partial(backward, put(rows, optimiser.values.device)), len(rows), size)
        optimiser.step(learning_rate * schedule(step, n_steps))
        yield torch.stack(values).sum()


def in_blocks(function: Callable[[torch.Tensor], torch.Tensor], values: Any, device: torch.device) -> np.ndarray:
    """An autoencoder's `function` of all rows of an array or tensor."""
    return by_rows(lambda rows: function(put(values[rows], device)), len(values), WIDTHS[0], device)
