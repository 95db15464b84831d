"""The embedding that users get."""

import numpy as np
from scipy import sparse

from scimpeller._features.batch_mixing import mix_batches
from scimpeller._features.gene_graph import SEARCH_DIMENSIONS, GeneGraph
from scimpeller._features.sample import Cells
from scimpeller._gene_model.model import expression_components
from scimpeller._graphs.adjacency import smooth
from scimpeller._graphs.neighbors import nearest

_NICHE_STEPS = 4  # rings of neighbours


def embeddings_to_store(
    embedding: np.ndarray,
    coefficients: np.ndarray,
    batch: np.ndarray,
    spatial: sparse.csr_array | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The cells' embedding, with the distances of log expression and batches mixed; and their surroundings'."""
    out = expression_components(embedding, coefficients)
    out -= out.mean(0, dtype=float)
    out = mix_batches(out, batch, rng)
    return out, None if spatial is None else smooth(spatial, out, _NICHE_STEPS)


def graph_across_batches(
    embedding: np.ndarray, cells: Cells, settings: GeneGraph, within_batches: sparse.csr_array | None
) -> sparse.csr_array | None:
    """The distances of the gene graph to store. The model's own stays within batches, so its clusters are samples."""
    if within_batches is None or not cells.batch.any():
        return within_batches
    index, distance = nearest(embedding[:, :SEARCH_DIMENSIONS], settings.n_neighbors, np.flatnonzero(cells.reference))
    return settings.distances(index, distance)
