"""Encoders in which one of torch-geometric's layers stands in for the path operator."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import GATConv, GCNConv, SAGEConv, TransformerConv

LAYERS = {"GCN": GCNConv, "GraphSAGE": SAGEConv, "GAT": GATConv, "Transformer": TransformerConv}


@dataclass(frozen=True)
class Convolution:
    """Settings that the pipeline takes in place of Impeller's."""

    kind: str
    n_layers: int = 2
    max_steps: int = 100
    learning_rate: float = 0.01

    def network(self, n_features, spatial):
        return Network(self, n_features)


class Network(nn.Module):
    """A plain stack over the union of both graphs. Every step runs the whole graph, as the paper's baselines do."""

    n_outputs = 64

    def __init__(self, settings, n_features):
        super().__init__()
        self.lift = nn.Linear(n_features, self.n_outputs)
        self.layers = nn.ModuleList(
            LAYERS[settings.kind](self.n_outputs, self.n_outputs) for _ in range(settings.n_layers)
        )

    def forward(self, features, edges):
        hidden = self.lift(features)
        for layer in self.layers:
            hidden = layer(hidden, edges).relu()
        return hidden

    @staticmethod
    def inputs(view):
        cell, neighbor = (view.gene_graph + view.spatial_graph).nonzero()
        return torch.from_numpy(view.features), torch.from_numpy(np.stack([neighbor, cell]).astype(np.int64))

    @torch.no_grad()
    def embed(self, view):
        return self(*self.inputs(view)).numpy()

    def trainer(self, views):
        (inputs,) = map(self.inputs, views)
        return lambda rows, seed: lambda part: self(*inputs)[rows[part]]
