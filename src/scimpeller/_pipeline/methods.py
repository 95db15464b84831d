"""The methods by name."""

from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._encoders.impeller.settings import Impeller
from scimpeller._features.gene_graph import GeneGraph

Settings = Impeller | Gaegat
METHODS: dict[str, type[Settings]] = {"impeller": Impeller, "gaegat": Gaegat}
OBJECTIVES = ("molecules", "published")


def default_gene_graph(settings: Settings, objective: str) -> GeneGraph:
    if isinstance(settings, Gaegat):
        return GeneGraph(settings.n_neighbors, settings.n_top_genes, prune=True)
    return GeneGraph(n_top_genes=3100) if objective == "published" else GeneGraph()
