"""The losses that an encoder is trained on. Each gives its own gradient, which spares autograd several dense passes."""

import numpy as np
import torch
from torch import nn


class Objective(nn.Module):
    """A linear decoder from the embedding to genes, and a loss on its output."""

    def __init__(self, n_inputs: int, baseline: np.ndarray) -> None:
        super().__init__()
        self.decoder = nn.Linear(n_inputs, len(baseline))
        with torch.no_grad():
            self.decoder.weight.mul_(0.1)
            self.decoder.bias.copy_(torch.tensor(baseline))

    def loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """Each row's loss."""
        raise NotImplementedError

    def gradient(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        """The summed loss's derivative by `output`."""
        raise NotImplementedError

    def size(self, values: np.ndarray) -> float:
        """What the loss on targets with these stored `values` is divided by."""
        raise NotImplementedError


class Multinomial(Objective):
    """The negative log-likelihood of molecules, given shares `softmax(output)`."""

    def loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return -(output.log_softmax(1) * target).sum(1)

    def gradient(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return output.softmax(1).mul_(target.sum(1, keepdim=True)).sub_(target)

    def size(self, values: np.ndarray) -> float:
        return float(values.sum(dtype=float))


class NonZeroSquares(Objective):
    """Impeller's eq. 7: the squared error over non-zero entries."""

    def loss(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return ((output - target) * target.sign()).square().sum(1)

    def gradient(self, output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return (output - target).mul_(target.sign()).mul_(2)

    def size(self, values: np.ndarray) -> float:
        return len(values)
