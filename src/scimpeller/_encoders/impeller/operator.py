"""The learnable path operator (eq. 4 and 5)."""

import torch
from torch import nn


class PathOperator(nn.Module):
    r"""The mean over paths $s$ from a cell of $\sum_i op_i \odot f_{s_i}$, channel by channel.

    The operator is linear, so it takes the paths' mean at each step and never the paths themselves.

    Shapes: `own` is cells x channels, `hops` is cells x (path length - 1) x channels, the output is like `own`.
    """

    def __init__(self, variant: str, path_length: int, n_layers: int, n_channels: int) -> None:
        super().__init__()
        n_layers = n_layers if variant in ("channels_shared", "independent") else 1
        n_channels = n_channels if variant in ("layers_shared", "independent") else 1
        self.weight = nn.Parameter(torch.full((n_layers, path_length, 1, n_channels), 1 / path_length))

    def steps(self, layer: int, n_channels: int) -> torch.Tensor:
        """Path length x channels: the weights of one layer."""
        return self.weight[layer % len(self.weight), :, 0, :n_channels].expand(-1, n_channels)

    def forward(self, own: torch.Tensor, hops: torch.Tensor, layer: int) -> torch.Tensor:
        first, later = self.steps(layer, own.shape[1]).split([1, hops.shape[1]])
        return torch.addcmul((hops * later).sum(1), own, first)
