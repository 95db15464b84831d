"""Impeller's network (eq. 6)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import torch
from torch import nn

from scimpeller._encoders.impeller.operator import PathOperator
from scimpeller._encoders.network import Network
from scimpeller._features.feature_map import View
from scimpeller._graphs.adjacency import side_by_side
from scimpeller._graphs.device_paths import paths_on
from scimpeller._graphs.paths import Paths
from scimpeller._runtime.devices import by_rows, device_of, empty, fetch, put
from scimpeller._runtime.workers import run

SPATIAL, GENE = 0, 1


@dataclass(frozen=True)
class WalkSettings:
    """The walks on one graph."""

    graph: int  # SPATIAL or GENE
    length: int
    n_paths: int
    p: float
    q: float


class PathNetwork(Network):
    r"""Residual layers $f \leftarrow f + \mathrm{ReLU}(W [op_s * f, op_g * f])$ over the graphs in use."""

    def __init__(self, walks: list[WalkSettings], operator: str, n_layers: int, n_features: int, width: int) -> None:
        super().__init__()
        self.walks, self.n_layers, self.n_outputs = walks, n_layers, width
        n_channels = max(n_features, width)
        self.operators: Any = nn.ModuleList(PathOperator(operator, walk.length, n_layers, n_channels) for walk in walks)
        self.lift = nn.Linear(n_features, width)
        input_widths = [n_features] + [width] * (n_layers - 1)
        self.mixers = nn.ModuleList(nn.Linear(len(walks) * n_inputs, width) for n_inputs in input_widths)

    def mix(self, number: int, own: torch.Tensor, operated: Sequence[torch.Tensor]) -> torch.Tensor:
        """The rest of a layer, given each graph's path operator applied to its input."""
        return (own if number else self.lift(own)) + self.mixers[number](torch.cat([*operated], dim=1)).relu()

    def paths(self, views: Sequence[View]) -> list[Paths]:
        """For each graph in use, the walks within `views`, whose cells are numbered view after view."""
        found = []
        for walk in self.walks:
            graphs = [(view.spatial_graph, view.gene_graph)[walk.graph] for view in views]
            found.append(paths_on(device_of(self), side_by_side(graphs), walk.p, walk.q))
        return found

    def advance(self, number: int, paths: Sequence[Paths], values: np.ndarray) -> np.ndarray:
        """One layer for all cells, exactly."""
        device = device_of(self)
        steps = [fetch(operator.steps(number, values.shape[1])) for operator in self.operators]
        operated = run(lambda graph, weights: graph.weighted_sum(values, weights), paths, steps)

        def mix(rows: slice) -> torch.Tensor:
            return self.mix(number, put(values[rows], device), [put(part[rows], device) for part in operated])

        return by_rows(mix, len(values), 2 * self.n_outputs, device)

    def embed(self, view: View) -> np.ndarray:
        values, paths = view.features, self.paths([view])
        for number in range(self.n_layers):
            values = self.advance(number, paths, values)
        return values

    def trainer(self, views: list[View]) -> "PathBatches":
        return PathBatches(self, views)


class PathBatches:
    """The first layer uses exact hop means. Deeper ones draw new walks, over each cell's most recent embedding."""

    def __init__(self, network: PathNetwork, views: list[View]) -> None:
        self.network, self.device = network, device_of(network)
        self.paths, values = network.paths(views), np.concatenate([view.features for view in views])
        self.features = put(values, self.device)
        self.first_hops = run(self._hop_means, network.walks, self.paths, repeat(values))
        self.recent = []
        for number in range(network.n_layers - 1):
            values = network.advance(number, self.paths, values)
            self.recent.append(put(values, self.device))

    def _hop_means(self, walk: WalkSettings, paths: Paths, values: np.ndarray) -> torch.Tensor:
        """Cells x steps x channels."""
        n_hops = walk.length - 1
        table = empty((len(values), n_hops, values.shape[1]), self.device)
        for hop, means in enumerate(paths.hop_means(values, n_hops)):
            table[:, hop] = put(means, self.device)
        return table

    def __call__(self, rows: torch.Tensor, seed: int) -> Callable[[slice], torch.Tensor]:
        network = self.network
        bags = (
            [self._bags(walk, paths, rows, seed + walk.graph) for walk, paths in zip(network.walks, self.paths)]
            if self.recent
            else []
        )

        features, *first_hops = (table.index_select(0, rows) for table in (self.features, *self.first_hops))

        def embed(part: slice) -> torch.Tensor:
            index, hidden, hops = rows[part], features[part], [means[part] for means in first_hops]
            for number in range(network.n_layers):
                if number:
                    recent = self.recent[number - 1].index_copy_(0, index, hidden.detach())
                    hops = [_means(cells[part], recent) for cells in bags]
                operated = [operator(hidden, means, number) for operator, means in zip(network.operators, hops)]
                hidden = network.mix(number, hidden, operated)
            return hidden

        return embed

    def _bags(self, walk: WalkSettings, paths: Paths, rows: torch.Tensor, seed: int) -> torch.Tensor:
        """Cells x steps x paths: where new walks from `rows` are at each step."""
        length, n_paths = walk.length, walk.n_paths
        walks = put(paths.walks(rows.repeat_interleave(n_paths), length, seed), self.device)
        return walks[1:].view(length - 1, len(rows), n_paths).transpose(0, 1).contiguous()


def _means(bags: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    # On the CPU, only the sum has a quick kernel.
    sums = nn.functional.embedding_bag(bags.flatten(0, 1), values, mode="sum")
    return sums.view(*bags.shape[:2], -1).div_(bags.shape[2])
