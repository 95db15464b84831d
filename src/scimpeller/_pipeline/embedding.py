"""The embedding that users get."""

import numpy as np
from scipy import sparse

from scimpeller._counts.basis import smooth
from scimpeller._counts.batches import mix_batches
from scimpeller._graphs.adjacency import from_table
from scimpeller._graphs.neighbors import nearest
from scimpeller._graphs.prune import prune
from scimpeller._pipeline.data import GeneGraph
from scimpeller._pipeline.sample import Cells
from scimpeller._runtime.workers import in_rows

_NICHE_STEPS, _GRAPH_DIMENSIONS = 4, 32


def presentable(
    embedding: np.ndarray,
    coefficients: np.ndarray,
    batch: np.ndarray,
    spatial: sparse.csr_array | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The cells' embedding, with the distances of log expression and batches mixed; and their surroundings'."""
    out = by_expression(embedding, coefficients)
    out -= out.mean(0, dtype=float)
    out = mix_batches(out, batch, rng)
    return out, None if spatial is None else smooth(spatial, out, _NICHE_STEPS)


def graph_across_batches(
    embedding: np.ndarray, cells: Cells, settings: GeneGraph, within_batches: sparse.csr_array | None
) -> sparse.csr_array | None:
    """The distances of the gene graph to store. The model's own stays within batches, so its clusters are samples."""
    if within_batches is None or not cells.batch.any():
        return within_batches
    index, distance = nearest(embedding[:, :_GRAPH_DIMENSIONS], settings.n_neighbors, np.flatnonzero(cells.reference))
    return from_table(prune(index, distance) if settings.prune else index, distance)


def by_expression(embedding: np.ndarray, coefficients: np.ndarray, most: int | None = None) -> np.ndarray:
    """The principal components of the gene head's log rates, up to one factor."""
    power, axes = np.linalg.eigh(coefficients.T @ coefficients.astype(float) + 1e-12 * np.eye(embedding.shape[1]))
    axes = (axes * np.sqrt(np.maximum(power / power[-1], 0)))[:, ::-1][:, :most].astype(np.float32)
    return in_rows(lambda rows: embedding[rows] @ axes, len(embedding))
