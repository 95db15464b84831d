"""What every imputing function does around its method: check, read, call down, write once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

from anndata import AnnData

from scimpeller._device.memory import or_on_cpu, resolve_device
from scimpeller._io import keys
from scimpeller._io.containers import copy_of, is_out_of_memory
from scimpeller._io.graphs import gene_entries, is_users
from scimpeller._io.layers import check_memory, make_layers
from scimpeller._io.reading import Reading, has_space, read
from scimpeller._io.record import log_summary, make_record
from scimpeller._io.results import (
    check_keys_are_free,
    check_writable,
    for_all_cells,
    only_genes,
    output_columns,
    result_entries,
    write,
)
from scimpeller._io.values import locate
from scimpeller._models.encoder import torch_session
from scimpeller._pipeline.data import GeneGraph
from scimpeller._pipeline.methods import METHODS, OBJECTIVES, Settings
from scimpeller._pipeline.outcome import Outcome
from scimpeller._runtime.checks import as_seed, check_choice
from scimpeller._runtime.messages import show_progress
from scimpeller._runtime.workers import use_threads

_SMALLER_RESULT = "Ask for fewer with genes=[...], or for a dask array with lazy=True."


@dataclass(frozen=True)
class Shared:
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
    lazy: bool | None
    key_added: str
    rng: Any
    device: str
    n_jobs: int | None
    progress: bool | None
    copy: bool

    @classmethod
    def among(cls, arguments: dict[str, Any]) -> "Shared":
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})


@contextmanager
def session(n_jobs: int | None, progress: bool | None) -> Iterator[None]:
    token = show_progress.set(progress)
    try:
        with use_threads(n_jobs):
            yield
    finally:
        show_progress.reset(token)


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


def impute_with(
    adata: AnnData,
    shared: Shared,
    method: str,
    params: dict[str, Any],
    gene_graph: GeneGraph,
    compute: Callable[[Reading, int, Any], Outcome],
) -> AnnData | None:
    """`compute` takes the checked input, the seed and the device."""
    source, names = locate(adata, shared.layer, shared.use_raw, shared.scale), keys.ResultKeys(shared.key_added)
    columns, seed, device = (
        output_columns(adata, source, shared.genes),
        as_seed(shared.rng),
        resolve_device(shared.device),
    )
    lazy = is_out_of_memory(source.matrix) and shared.genes is None if shared.lazy is None else shared.lazy
    if shared.uncertainty and shared.objective != "molecules":
        raise ValueError("uncertainty=True is calibrated on held-out molecules, and needs objective='molecules'.")
    scored, spatial = shared.objective == "molecules", shared.spatial_key is not None
    wanted = names.written(scores=scored, clusters=method == "gaegat", sd=shared.uncertainty, spatial=spatial)
    check_keys_are_free(adata, names, wanted)
    if shared.genes is None and not shared.copy:
        check_writable(adata)
    if not lazy:
        check_memory(adata.n_obs, len(columns), 1 + shared.uncertainty, _SMALLER_RESULT)

    with session(shared.n_jobs, shared.progress):
        reading = read(
            adata,
            source,
            shared.spatial_key,
            shared.library_key,
            shared.batch_key,
            gene_graph,
            keep_reads=shared.objective == "published",
        )

        def compute_on(device: Any) -> tuple[Outcome, Any]:
            with torch_session(seed):
                return compute(reading, seed, device), device

        (outcome, device), values = or_on_cpu(compute_on, device), reading.values
        layers = make_layers(values, outcome.predict, 1 + shared.uncertainty, columns, lazy)

    used = {
        "layer": shared.layer,
        "use_raw": shared.use_raw,
        "scale": shared.scale,
        "uncertainty": shared.uncertainty,
        "rng": seed,
    }
    record = make_record(
        method, shared.objective, params | used | {"device": str(device), "lazy": lazy}, reading, outcome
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
        only_genes(adata, source, columns) if shared.genes is not None else copy_of(adata) if shared.copy else adata
    )
    write(target, *entries, replacing=names)
    log_summary(record)
    return None if target is adata else target
