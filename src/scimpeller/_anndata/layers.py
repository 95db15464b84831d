"""Predictions as layers: in the object's own rows and columns and on its scale, in memory or lazy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._anndata.values import Values
from scimpeller._matrix.blocks import Block, Counts, gene_panels
from scimpeller._matrix.scale.transforms import Transform
from scimpeller._pipeline.outcome import Estimate
from scimpeller._runtime.cluster import on_each
from scimpeller._runtime.memory import free_memory
from scimpeller._runtime.progress import stage
from scimpeller._runtime.workers import run


@dataclass(frozen=True)
class LayerWriter:
    """Makes some columns of the layers. Empty cells and genes are zeros; features that are not genes are copied."""

    expression: Estimate
    n_layers: int
    transform: Transform
    cells: np.ndarray
    gene_of: np.ndarray  # for each column of the source: its gene in the counts, or -1
    other_of: np.ndarray
    other_values: sparse.csc_array

    def genes(self, columns: np.ndarray) -> np.ndarray:
        return self.gene_of[columns][self.gene_of[columns] >= 0]

    def columns(self, counts: sparse.csc_array, columns: np.ndarray) -> list[np.ndarray]:
        genes, shape = self.genes(columns), (self.other_values.shape[0], len(columns))
        parts = self.expression.of_genes(counts, genes) if len(genes) else []
        if parts:
            for sd in parts[1:]:
                sd /= self.transform.stretch(parts[0])
            self.transform.apply(parts[0])
            if not all(np.isfinite(part.max()) for part in parts):
                raise FloatingPointError("The estimate is not finite, so it is not written. Please report this.")
            if parts[0].shape == shape:
                return parts
        layers = [np.zeros(shape, dtype=np.float32) for _ in range(self.n_layers)]
        for layer, part in zip(layers, parts):
            layer[np.ix_(self.cells, self.gene_of[columns] >= 0)] = part
        copied = self.other_of[columns] >= 0
        layers[0][:, copied] = self.other_values[:, self.other_of[columns][copied]].toarray()
        return layers


def fits_in_memory(n_cells: int, n_genes: int) -> bool:
    """With room to spare for the work, and for the user's next step."""
    return 4 * n_cells * n_genes < 0.4 * free_memory().free


def check_memory(n_cells: int, n_genes: int, n_layers: int, cure: str) -> None:
    needed, (free, where) = 4 * n_cells * n_genes * n_layers, free_memory()
    if needed > 0.9 * free:
        raise MemoryError(
            f"The dense result of {n_cells:,} cells x {n_genes:,} genes needs {needed / 1e9:,.1f} GB, and "
            f"{free / 1e9:,.1f} GB are free {where}. {cure}"
        )


@stage("Writing")
def make_layers(values: Values, expression: Estimate, n_layers: int, columns: np.ndarray, lazy: bool) -> list[Any]:
    """The imputed layer, then that of the SDs if there are two, for the source's `columns`."""
    gene_of, other_of = np.full((2, len(values.source.var)), -1)
    gene_of[values.genes], other_of[values.others] = np.arange(len(values.genes)), np.arange(len(values.others))
    writer = LayerWriter(
        expression, n_layers, values.scale.transform, values.cells, gene_of, other_of, values.other_values
    )
    n_cells, counts = values.other_values.shape[0], values.counts
    if lazy:
        return _lazy(writer, counts, columns, n_cells)
    layers = [np.empty((n_cells, len(columns)), dtype=np.float32) for _ in range(n_layers)]
    panels = gene_panels(np.arange(len(columns)), n_cells)

    def place(places: np.ndarray, parts: list[np.ndarray]) -> None:
        for layer, part in zip(layers, parts):
            layer[:, places[0] : places[-1] + 1] = part

    if counts.on_dask:
        wanted = [columns[places] for places in panels]
        parts = [counts.columns(writer.genes(panel)) for panel in wanted]
        for places, written in zip(panels, on_each(_written, parts, wanted, [writer])):
            place(places, written)
    else:
        run(lambda at: place(at, writer.columns(counts.columns(writer.genes(columns[at])), columns[at])), panels)
    return layers


def _written(counts: sparse.csc_array, columns: np.ndarray, writer: LayerWriter) -> list[np.ndarray]:
    return writer.columns(counts, columns)


def _lazy(writer: LayerWriter, counts: Counts, columns: np.ndarray, n_cells: int) -> list[Any]:
    """Chunks of all cells and a few genes: a gene needs only its own counts, but a cell needs its neighbours'.

    The graph holds all that it needs and nothing of a cluster: anndata saves it on threads of its own, and it may
    outlive the client.
    """
    import dask.array as da
    from dask import delayed

    panels = gene_panels(columns, n_cells)
    genes = [writer.genes(panel) for panel in panels]
    if counts.on_dask:  # fetched by panel, so that computing one gene sends the cluster only that panel's counts
        by_panel = zip(*on_each(_cut_into_panels, counts.blocks, counts.cells, [genes]))
        held = [Counts(list(blocks), counts.cells, len(part)) for blocks, part in zip(by_panel, genes)]
        parts = [delayed(Counts.columns)(delayed(own, traverse=False), np.arange(own.n_genes)) for own in held]
    else:
        shared_counts = delayed(counts, traverse=False)
        parts = [delayed(Counts.columns)(shared_counts, part) for part in genes]
    shared = delayed(writer, traverse=False)
    chunks: list[list[Any]] = [[] for _ in range(writer.n_layers)]
    for panel, part in zip(panels, parts):
        written = delayed(LayerWriter.columns)(shared, part, panel)
        for number, layer in enumerate(chunks):
            layer.append(da.from_delayed(written[number], (n_cells, len(panel)), meta=np.empty((0, 0), np.float32)))
    return [da.concatenate(layer, axis=1) for layer in chunks]


def _cut_into_panels(block: Block, cells: slice, panels: list[np.ndarray]) -> list[Block]:
    return [block.columns(genes) for genes in panels]
