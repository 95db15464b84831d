"""The last autoencoder under the default objective: it predicts held-out molecules."""

import numpy as np
import torch
from torch import nn

from scimpeller._encoders.gaegat.autoencoder import WIDTHS, in_blocks
from scimpeller._encoders.network import Network, Trainer
from scimpeller._features.feature_map import View
from scimpeller._graphs.device_paths import paths_on
from scimpeller._runtime.devices import device_of, put


class MoleculeAutoencoder(Network):
    """A cell's components and their mean over its cell graph -> 512 -> 128, beside a linear path."""

    n_outputs = WIDTHS[1]

    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.deep = nn.Sequential(nn.Linear(2 * n_features, WIDTHS[0]), nn.ReLU(), nn.Linear(*WIDTHS))
        self.direct = nn.Linear(2 * n_features, WIDTHS[1])

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.deep(inputs) + self.direct(inputs)

    def _inputs(self, view: View) -> np.ndarray:
        second_step = np.repeat(np.array([[0], [1]], np.float32), view.features.shape[1], axis=1)
        around = paths_on(device_of(self), view.gene_graph).weighted_sum(view.features, second_step)
        return np.hstack([view.features, around])

    def embed(self, view: View) -> np.ndarray:
        return in_blocks(self, self._inputs(view), device_of(self))

    def trainer(self, views: list[View]) -> Trainer:
        inputs = put(np.concatenate([self._inputs(view) for view in views]), device_of(self))
        return lambda rows, seed: lambda part: self(inputs[rows[part]])
