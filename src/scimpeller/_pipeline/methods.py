"""The methods by name, and what each runs under each objective."""

from dataclasses import replace
from typing import Any

from scimpeller._counts.split import Split
from scimpeller._models.gaegat.settings import Gaegat
from scimpeller._models.impeller.settings import Impeller
from scimpeller._pipeline.data import Data, GeneGraph
from scimpeller._pipeline.fit import Study, fit, look
from scimpeller._pipeline.molecules import put_to_use
from scimpeller._pipeline.outcome import Clustering, Outcome
from scimpeller._pipeline.published import on_non_zeros
from scimpeller._pipeline.sample import Cells, choose_cells
from scimpeller._pipeline.survey import survey
from scimpeller._runtime.workers import begin

Settings = Impeller | Gaegat
METHODS: dict[str, type[Settings]] = {"impeller": Impeller, "gaegat": Gaegat}
OBJECTIVES = ("molecules", "published")


def default_gene_graph(settings: Settings, objective: str) -> GeneGraph:
    if isinstance(settings, Gaegat):
        return GeneGraph(settings.n_neighbors, settings.n_top_genes, prune=True)
    return GeneGraph(n_top_genes=3100) if objective == "published" else GeneGraph()


def prepare(
    data: Data, settings: Settings, gene_graph: GeneGraph, seed: int, device: Any
) -> tuple[Cells, Study, Clustering | None]:
    """All that comes before the training."""
    cells = choose_cells(data, seed)
    if isinstance(settings, Impeller):
        return cells, look(data, cells, gene_graph, seed), None
    from scimpeller._pipeline.gaegat import cluster  # torch-geometric takes seconds to import

    clustering, weights = cluster(data, settings, seed, device)
    return cells, replace(look(data, cells, gene_graph, seed), cell_weights=weights[cells.reference]), clustering


def run_method(
    data: Data, settings: Settings, gene_graph: GeneGraph, objective: str, seed: int, device: Any, uncertainty: bool
) -> Outcome:
    if objective == "molecules":
        cells, study, clustering = prepare(data, settings, gene_graph, seed, device)
        surveys = begin(survey, study.lens, data, cells, Split(seed, data.whole_entries), spare=True)
        trained = fit(data, study, settings, device)
        del study
        outcome = put_to_use(trained, settings, data, cells, surveys.result(), seed, device, uncertainty)
        return replace(outcome, clustering=clustering)
    if isinstance(settings, Gaegat):
        from scimpeller._pipeline.gaegat import as_published

        return as_published(data, settings, seed, device)
    return on_non_zeros(data, choose_cells(data, seed), settings, gene_graph, seed, device)
