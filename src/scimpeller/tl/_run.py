"""What every imputing function does around its method: check, read, call down, write once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from anndata import AnnData

from scimpeller._anndata import keys
from scimpeller._anndata.containers import copy_of, is_out_of_memory
from scimpeller._anndata.graphs import gene_entries, is_users
from scimpeller._anndata.layers import check_memory, make_layers
from scimpeller._anndata.reading import Reading, has_space, read
from scimpeller._anndata.record import log_summary, make_record
from scimpeller._anndata.results import (
    check_keys_are_free,
    check_writable,
    for_all_cells,
    only_genes,
    output_columns,
    result_entries,
    write,
)
from scimpeller._anndata.spillover import spillover_hint
from scimpeller._anndata.values import locate
from scimpeller._evaluation.baselines import average_neighbors
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._pipeline.impute import Wanted, impute_by_training
from scimpeller._pipeline.methods import METHODS, OBJECTIVES, Settings
from scimpeller._pipeline.outcome import Outcome
from scimpeller._runtime.checks import as_seed, check_choice
from scimpeller._runtime.devices import or_on_cpu, resolve_device, torch_session
from scimpeller._runtime.progress import progress_bar
from scimpeller._runtime.workers import use_threads
from scimpeller.tl._model import Model, apply_model

SMALLER_RESULT = "Ask for fewer with genes=[...], or for a dask array with lazy=True."


@dataclass(frozen=True)
class Options:
    """The arguments that all imputing functions share. Their defaults are in the public signatures."""

    layer: str | None
    use_raw: bool
    scale: str | None
    genes: Sequence[str] | None
    spatial_key: str | None
    library_key: str | None
    batch_key: str | None
    objective: str
    uncertainty: bool
    smooth: bool
    lazy: bool | None
    key_added: str
    rng: Any
    device: str
    n_jobs: int | None
    progress: bool | None
    copy: bool

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> "Options":
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class Method:
    """What is to run: a network with its settings, a fitted model, or a neighbour baseline."""

    name: str
    params: dict[str, Any]
    gene_graph: GeneGraph
    settings: Settings | None = None
    model: Model | None = None


@contextmanager
def session(n_jobs: int | None, progress: bool | None) -> Iterator[None]:
    with use_threads(n_jobs), progress_bar(progress):
        yield


def resolve_method(
    adata: AnnData, method: str, objective: str, spatial_key: str | None, chosen: dict[str, Any]
) -> tuple[str, Settings, str | None]:
    """The method's name, its settings, and the coordinates that it uses."""
    check_choice("method", method, ("auto", *METHODS))
    check_choice("objective", objective, OBJECTIVES)
    name = "impeller" if method == "auto" else method
    allowed = [field.name for field in fields(METHODS[name])]
    if unknown := sorted(set(chosen) - set(allowed)):
        raise TypeError(f"{unknown[0]!r} is not a setting of method={name!r}, which has {', '.join(allowed)}.")
    settings = METHODS[name].resolve(objective, **{key: value for key, value in chosen.items() if value is not None})
    graphs, spatial = getattr(settings, "graphs", "gene"), has_space(adata, spatial_key)
    if graphs == "spatial" and not spatial:
        raise ValueError("graphs='spatial' needs coordinates. Name them with spatial_key, or use graphs='gene'.")
    return name, settings, spatial_key if spatial and graphs != "gene" else None


def impute_with(adata: AnnData, options: Options, method: Method) -> AnnData | None:
    source, names = locate(adata, options.layer, options.use_raw, options.scale), keys.ResultKeys(options.key_added)
    columns, seed, device = (
        output_columns(adata, source, options.genes),
        as_seed(options.rng),
        resolve_device(options.device),
    )
    lazy = is_out_of_memory(source.matrix) and options.genes is None if options.lazy is None else options.lazy
    if options.uncertainty and options.objective != "molecules":
        raise ValueError("uncertainty=True is calibrated on held-out molecules, and needs objective='molecules'.")
    if options.smooth and options.objective != "molecules":
        raise ValueError(
            "smooth=True needs objective='molecules'. The papers' objectives have no count model to smooth."
        )
    scored, spatial = options.objective == "molecules", options.spatial_key is not None
    wanted = names.written(
        scores=scored,
        clusters=method.model is None and method.name == "gaegat",
        sd=options.uncertainty,
        spatial=spatial,
    )
    check_keys_are_free(adata, names, wanted)
    if options.genes is None and not options.copy:
        check_writable(adata)
    if not lazy:
        check_memory(adata.n_obs, len(columns), 1 + options.uncertainty, SMALLER_RESULT)

    with session(options.n_jobs, options.progress):
        reading = read(
            adata,
            source,
            options.spatial_key,
            options.library_key,
            options.batch_key,
            method.gene_graph,
            keep_reads=options.objective == "published",
        )
        outcome, device = or_on_cpu(partial(_estimate, method, options, reading, seed), device)
        hint = spillover_hint(adata, options.layer, reading, outcome.basis, seed)
        values = reading.values
        layers = make_layers(values, outcome.expression, 1 + options.uncertainty, columns, lazy)

    used = {
        "layer": options.layer,
        "use_raw": options.use_raw,
        "scale": options.scale,
        "uncertainty": options.uncertainty,
        "smooth": options.smooth,
        "rng": seed,
    }
    record = make_record(
        method.name,
        options.objective,
        method.params | used | {"device": str(device), "lazy": lazy},
        reading,
        outcome,
        adata.obs_names,
    )
    entries = [
        {"layers": dict(zip((names.main, names.sd), layers)), "uns": {names.main: record}},
        result_entries(names, outcome, values, columns, adata.n_obs),
        reading.new_spatial_graph,
    ]
    if outcome.gene_distances is not None and not is_users(adata, keys.GENE_GRAPH):
        distances = for_all_cells(outcome.gene_distances, values.cells, adata.n_obs)
        entries.append(gene_entries(distances, reading.gene_graph, names.embedding, automatic=True))
    target = (
        only_genes(adata, source, columns) if options.genes is not None else copy_of(adata) if options.copy else adata
    )
    write(target, *entries, replacing=names)
    log_summary(record, hint)
    return None if target is adata else target


def _estimate(method: Method, options: Options, reading: Reading, seed: int, device: Any) -> Outcome:
    wanted = Wanted(options.uncertainty, options.smooth)
    with torch_session(seed):
        if method.model is not None:
            return apply_model(method.model, reading, seed, device, wanted)
        if method.settings is None:
            return average_neighbors(reading.data, method.name, method.gene_graph, seed)
        return impute_by_training(
            reading.data, method.settings, reading.gene_graph, options.objective, seed, device, wanted
        )
