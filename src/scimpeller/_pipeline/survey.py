"""All cells as the lens shows them. It needs no network, so free threads make it while one is trained."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._counts.refine import Rings, interleave, spatial_rings
from scimpeller._counts.split import TEST, Split
from scimpeller._models.encoder import View
from scimpeller._pipeline.data import Data
from scimpeller._pipeline.sample import Cells
from scimpeller._pipeline.views import Lens, project_all


@dataclass(frozen=True)
class Survey:
    without: Split | None  # whose test share is left out
    view: View
    rings: Rings
    depth: np.ndarray
    held_depth: np.ndarray  # in the test share, if that is left out
    distances: sparse.csr_array | None  # of the gene graph


def survey(lens: Lens, data: Data, cells: Cells, split: Split) -> list[Survey]:
    """From all molecules, and without the split's test share."""
    spatial = spatial_rings(data.spatial_graph, data.n_cells)
    found: list[Survey] = []
    for without in (None, split):
        components, depth = project_all(data, lens.basis, without)
        view, distances = lens.view(components, depth, cells)
        whole = found[0].depth if found else depth
        held_depth = split.depth(np.maximum(whole - depth, 0), TEST, whole)
        rings = interleave(view.gene_graph, *spatial)
        found.append(Survey(without, view, rings, depth, held_depth, distances if without is None else None))
    return found
