"""What the pipeline asks of a method."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from scipy import sparse

from scimpeller._device.memory import fetch

Weights = dict[str, np.ndarray]
# From the cells of several mini-batches, and a seed, to a function that embeds a slice of them, with gradients.
Trainer = Callable[[torch.Tensor, int], Callable[[slice], torch.Tensor]]


@dataclass(frozen=True)
class View:
    """Cells as one set of molecules shows them."""

    features: np.ndarray
    gene_graph: sparse.csr_array
    spatial_graph: sparse.csr_array | None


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


@contextmanager
def torch_session(seed: int) -> Iterator[None]:
    """Seeded float32 torch with gradients, whatever the caller had set; all put back afterwards.

    torch gets one thread. Our steps are too small to gain from more, and its threads crawl on a busy machine.
    """
    dtype = torch.get_default_dtype()
    # Weights are drawn on the CPU and then moved, so only its generator is used.
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad(), torch_threads(1):
        torch.default_generator.manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


@contextmanager
def torch_threads(number: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(number)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def weights_of(module: torch.nn.Module) -> Weights:
    return {name: fetch(value).copy() for name, value in module.state_dict().items()}


def load_weights(module: torch.nn.Module, weights: Weights) -> None:
    module.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
