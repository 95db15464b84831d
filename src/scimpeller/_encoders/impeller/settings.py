"""Impeller's settings, and their defaults under each objective."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scimpeller._encoders.impeller.network import GENE, SPATIAL, PathNetwork, WalkSettings
from scimpeller._encoders.network import Network
from scimpeller._runtime.checks import check_choice, check_integer, check_positive

OPERATORS = ("global", "channels_shared", "layers_shared", "independent")


@dataclass(frozen=True)
class Impeller:
    """Pairs hold the spatial graph's value, then the gene graph's."""

    graphs: str = "both"
    operator: str = "independent"
    path_length: tuple[int, int] = (4, 4)
    n_paths: tuple[int, int] = (8, 8)
    p: tuple[float, float] = (1.0, 1.0)
    q: tuple[float, float] = (1.0, 1.0)
    n_layers: int = 2
    width: int = 48
    max_steps: int | None = None
    learning_rate: float = 0.01

    def __post_init__(self) -> None:
        for name in ("path_length", "n_paths", "p", "q"):
            value = getattr(self, name)
            pair = tuple(value) if np.ndim(value) else (value, value)
            if len(pair) != 2:
                raise ValueError(f"{name} must be one value, or a pair for (spatial, gene), not {value!r}.")
            for item in pair:
                check_positive(name, item) if name in "pq" else check_integer(name, item, 1 + (name == "path_length"))
            object.__setattr__(self, name, pair)
        check_choice("graphs", self.graphs, ("both", "spatial", "gene"))
        check_choice("operator", self.operator, OPERATORS)
        check_integer("n_layers", self.n_layers)
        check_integer("width", self.width, 2)
        check_integer("max_steps", 1 if self.max_steps is None else self.max_steps)
        check_positive("learning_rate", self.learning_rate)

    @classmethod
    def resolve(cls, objective: str, **chosen: Any) -> "Impeller":
        defaults = (
            cls(path_length=(8, 8), n_layers=4, width=64, learning_rate=0.005) if objective == "published" else cls()
        )
        return replace(defaults, **chosen)

    def network(self, n_features: int, spatial: bool) -> Network:
        kinds = {"both": [SPATIAL, GENE] if spatial else [GENE], "spatial": [SPATIAL], "gene": [GENE]}[self.graphs]
        walks = [
            WalkSettings(kind, self.path_length[kind], self.n_paths[kind], self.p[kind], self.q[kind]) for kind in kinds
        ]
        return PathNetwork(walks, self.operator, self.n_layers, n_features, self.width)
