"""Principal components of all molecules, for graphs that no held-out score depends on."""

import numpy as np

from scimpeller._features.basis import fit_basis
from scimpeller._features.feature_map import project_all
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.sample import choose_cells
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured


def principal_components(data: Data, settings: GeneGraph, seed: int) -> np.ndarray:
    """Cells x components; two of them even where none stands above noise."""
    counts = measured(data.counts.rows(np.flatnonzero(choose_cells(data, seed).reference)))
    depth, candidates = counts @ data.common.astype(np.float32), np.flatnonzero(data.common)
    for n_components in (settings.n_pcs, 2):
        basis = fit_basis(
            counts, depth, candidates, None, settings.n_top_genes, n_components, np.random.default_rng(seed)
        )
        if basis.n_own >= (settings.n_pcs or 2) or settings.n_pcs:
            break
    return project_all(data, basis)[0]
