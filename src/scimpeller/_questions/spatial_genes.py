"""The steps of the test for spatial genes."""

from dataclasses import dataclass

import numpy as np

from scimpeller._matrix.data import Data
from scimpeller._questions.depth_trend import DepthTrend
from scimpeller._questions.p_values import CALLED, q_values
from scimpeller._questions.pairs import near_pairs
from scimpeller._questions.spatial_effect import spatial_effects
from scimpeller._questions.spatial_test import spatial_p_values
from scimpeller._questions.strata import crossed, depth_strata


@dataclass(frozen=True)
class SpatialGenes:
    evidence: np.ndarray
    p: np.ndarray
    q: np.ndarray
    effect: np.ndarray


def find_spatial_genes(data: Data, coordinates: np.ndarray, section: np.ndarray, group: np.ndarray) -> SpatialGenes:
    """Test each gene for variation in space within each batch, section and `group`."""
    depth = data.depth.astype(float)
    stratum = depth_strata(crossed(data.batch, section, group), depth)
    near = near_pairs(data.spatial_graph, coordinates, section)
    evidence, p = spatial_p_values(data.counts, DepthTrend.of(stratum, np.sqrt(depth)), near)
    q, effect = q_values(p), np.zeros(data.n_genes)
    # The other genes get no effect: both of the variances in its ratio may be noise.
    called = np.flatnonzero(q <= CALLED)
    effect[called] = spatial_effects(data.counts, called, depth, stratum, near, data.has_counts)
    return SpatialGenes(evidence, p, q, effect)
