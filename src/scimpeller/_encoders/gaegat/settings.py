"""scGAEGAT's settings. Those that the paper leaves open are scGNN's."""

from dataclasses import dataclass
from typing import Any

from scimpeller._encoders.gaegat.network import MoleculeAutoencoder
from scimpeller._encoders.network import Network
from scimpeller._runtime.checks import check_integer, check_non_negative, check_positive

_OF_THE_PAPERS_LOSS = ("alpha", "beta", "gamma1", "gamma2")


@dataclass(frozen=True)
class Gaegat:
    n_top_genes: int = 2000
    n_neighbors: int = 10
    n_heads: int = 3
    n_clusters: int | None = None
    max_rounds: int = 10
    graph_autoencoder: bool = True
    width: int = 256
    alpha: float = 0.9
    beta: float = 0.001
    gamma1: float = 0.3
    gamma2: float = 0.1
    max_steps: int | None = None
    learning_rate: float = 0.002

    def __post_init__(self) -> None:
        for name in ("n_top_genes", "n_neighbors", "max_rounds", "n_clusters", "max_steps"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name))
        check_integer("width", self.width, 8)
        check_integer("n_heads", self.n_heads, 0)
        for name in ("alpha", "beta", "gamma1", "gamma2"):
            check_non_negative(name, getattr(self, name), 1 if name in ("alpha", "beta") else float("inf"))
        check_positive("learning_rate", self.learning_rate)

    @classmethod
    def resolve(cls, objective: str, **chosen: Any) -> "Gaegat":
        if objective != "published" and (unused := [name for name in _OF_THE_PAPERS_LOSS if name in chosen]):
            raise ValueError(
                f"{unused[0]} weighs a term of the paper's loss. Leave it out, or pass objective='published'."
            )
        if objective == "published" and "width" in chosen:
            raise ValueError("Under objective='published' the layers have the paper's widths. Leave width out.")
        if "n_heads" in chosen and not chosen.get("graph_autoencoder", True):
            raise ValueError("n_heads has no effect with graph_autoencoder=False. Leave one of them out.")
        return cls(**chosen)

    def network(self, n_features: int, spatial: bool) -> Network:
        return MoleculeAutoencoder(n_features, self.width, self.n_heads, self.graph_autoencoder)
