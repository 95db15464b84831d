"""What the pipeline asks of a method."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch

from scimpeller._features.feature_map import View
from scimpeller._runtime.devices import fetch

Weights = dict[str, np.ndarray]
# From the cells of several mini-batches, and a seed, to a function that embeds a slice of them, with gradients.
Trainer = Callable[[torch.Tensor, int], Callable[[slice], torch.Tensor]]


class Network(torch.nn.Module):
    """Embeds cells."""

    n_outputs: int

    def embed(self, view: View) -> np.ndarray:
        """All cells of a view, exactly and without gradients."""
        raise NotImplementedError

    def trainer(self, views: list[View]) -> Trainer:
        """Mini-batch access to the cells of `views`, numbered view after view."""
        raise NotImplementedError


class Encoder(Protocol):
    """A method's settings."""

    @property
    def max_steps(self) -> int | None: ...

    @property
    def learning_rate(self) -> float: ...

    def network(self, n_features: int, spatial: bool) -> Network:
        """An untrained network."""


def weights_of(module: torch.nn.Module) -> Weights:
    return {name: fetch(value).copy() for name, value in module.state_dict().items()}


def load_weights(module: torch.nn.Module, weights: Weights) -> None:
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
