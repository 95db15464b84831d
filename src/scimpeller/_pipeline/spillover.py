"""Finding and removing spillover. The steps are numbered as in docs/methods.md."""

from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
from scipy import sparse

from scimpeller._features.basis import Basis
from scimpeller._features.components import principal_components
from scimpeller._features.feature_map import project_all
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.sample import choose_cells
from scimpeller._graphs.partition import centres, closest
from scimpeller._matrix.blocks import Block, Counts
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import batch_sums, measured
from scimpeller._spillover.evidence import Evidence, weigh_evidence
from scimpeller._spillover.falloff import fit_falloff
from scimpeller._spillover.groups import N_STATES, N_TYPES, from_labels, k_means, renumbered, without_mixed_groups
from scimpeller._spillover.markers import exclusive_pairs
from scimpeller._spillover.mixture import Mixture, likeliest_groups, own_counts
from scimpeller._spillover.profiles import capped_by_type, own_profiles, shares
from scimpeller._spillover.surroundings import Surroundings, surroundings
from scimpeller._spillover.variation import Variation, fit_variation

_TYPE_ROUNDS = 2
# The quick look after an imputation takes so many cells, after so many have shown that they are no lattice.
_GLANCE_CELLS = 10_000
_LATTICE_CELLS = 200


@dataclass(frozen=True)
class Spillover:
    evidence: Evidence
    marker_pairs: np.ndarray
    mixture: Mixture | None = None  # there is none without evidence
    variation: Variation = field(default_factory=Variation)
    seed: int = 0

    def own(self, block: sparse.csc_array, cells: slice) -> sparse.csc_array:
        return block if self.mixture is None else own_counts(block, cells, self.mixture, self.variation, self.seed)


def fit_spillover(data: Data, around: Surroundings, labels: np.ndarray | None, seed: int) -> Spillover:
    """`around` is of all cells. `labels` are codes, with -1 for none."""
    rng, total = np.random.default_rng(seed), data.total.astype(np.float32)
    sample = np.flatnonzero(choose_cells(data, seed).reference & around.known)
    counts = measured(data.counts.rows(sample))
    kind, *coarser = _first_types(data, sample, labels, seed)  # 1. types
    tests = [weigh_evidence(counts, group[sample], group[around.neighbors[sample]], rng) for group in (kind, *coarser)]
    evidence = max(tests, key=lambda test: test.z)  # 2. evidence
    if not evidence.found:
        return Spillover(evidence, exclusive_pairs(counts, shares(_totals(data, kind))))

    def unmixed(kind: np.ndarray) -> Mixture:
        """The fall-off and the types' own profiles each need the other."""
        totals, rows = _totals(data, kind), counts.tocsr()
        profiles = shares(totals)
        for _ in range(2):
            falloff = fit_falloff(rows, around[sample], kind, profiles, total)
            profiles = own_profiles(totals, kind, around, falloff, total)
        return Mixture(around, total, kind, profiles, falloff)

    types = unmixed(kind)  # 3. fall-off and profiles
    for _ in range(_TYPE_ROUNDS):  # 4. types again
        types = unmixed(renumbered(np.concatenate(list(data.counts.by_cells(likeliest_groups, types)))))
    # The seed is a new one, or the rounding would be tied to how a later imputation splits the molecules.
    pairs, own_seed = exclusive_pairs(counts, types.profiles), int(rng.integers(2**62))
    rough = Spillover(evidence, pairs, types, fit_variation(counts, types.group[sample]), own_seed)
    state = k_means(_cleaned_components(data, rough, seed), sample, N_STATES, seed)  # 5. states
    profiles = own_profiles(_totals(data, state), state, around, types.falloff, total)
    states = replace(types, group=state, profiles=capped_by_type(profiles, state, types.profiles, types.group))
    return replace(rough, mixture=states, variation=fit_variation(counts, state[sample]))


def glance_at_spillover(
    data: Data, basis: Basis, coordinates: np.ndarray, library: np.ndarray, seed: int
) -> Evidence | None:
    """The evidence in a few cells, or None for spots on a lattice.

    Types come from the cells' own components. An embedding that has seen the neighbours would absorb their spillover.
    """
    rng = np.random.default_rng(seed)
    chosen = rng.permutation(data.n_cells)[:_GLANCE_CELLS]
    if surroundings(coordinates, library, np.sort(chosen[:_LATTICE_CELLS])).is_lattice:
        return None
    around = surroundings(coordinates, library, np.sort(chosen))
    if not around.known.any() or not basis.n_own:
        return None
    components = project_all(data, basis)[0][:, : basis.n_own]
    around, kind = around[around.known], closest(components, centres(components[chosen], N_TYPES, rng))
    return weigh_evidence(measured(data.counts.rows(around.cells)), kind[around.cells], kind[around.neighbors], rng)


def _first_types(data: Data, sample: np.ndarray, labels: np.ndarray | None, seed: int) -> list[np.ndarray]:
    """The types, and two coarser groupings. A group of contaminated cells can hide the evidence in any one of them."""
    components = principal_components(data, GeneGraph(), seed)
    groups = [k_means(components, sample, number, seed) for number in (N_TYPES, 3 * N_TYPES // 4, N_TYPES // 2)]
    groups = [without_mixed_groups(group, _totals(data, group)) for group in groups]
    return groups if labels is None else [from_labels(components, labels), *groups[1:]]


def _cleaned_components(data: Data, spillover: Spillover, seed: int) -> np.ndarray:
    counts = Counts(list(data.counts.by_cells(_cleaned_block, spillover)), data.counts.cells, data.n_genes)
    return principal_components(replace(data, counts=counts), GeneGraph(), seed)


def _cleaned_block(block: sparse.csc_array, cells: slice, spillover: Spillover) -> Block:
    return Block.of(spillover.own(block, cells))


def _totals(data: Data, group: np.ndarray) -> np.ndarray:
    """Groups x genes."""
    return reduce(np.add, data.counts.by_cells(_group_sums, group))


def _group_sums(block: sparse.csc_array, cells: slice, group: np.ndarray) -> np.ndarray:
    return batch_sums(measured(block), group[cells], group.max() + 1)
