"""One cell's counts as a mixture of its own group, each near neighbour's, and the wide background.

count[gene] ~ Poisson(size * own[gene] * factor[gene] + sum over sources of molecules[source] * share[source, gene]).
The molecules have gamma priors around what the fall-off expects, and the factor one around 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scimpeller._matrix.operations import measured, unmeasured, with_data, without_zeros
from scimpeller._runtime.jit import kernel, stream, uniform
from scimpeller._runtime.products import plain
from scimpeller._runtime.workers import spans
from scimpeller._spillover.falloff import Falloff
from scimpeller._spillover.profiles import LEAST_OWN
from scimpeller._spillover.surroundings import N_NEAR, Surroundings
from scimpeller._spillover.variation import Variation

_STEPS = 8
# The priors' shapes: one neighbour may give anything from nothing to much, and the background is steadier.
_SHAPES = np.array([1] * N_NEAR + [5], np.float32)
# Their means over the fall-off's. It is fitted on groups, so it takes part of what neighbours give for background.
_MEANS = np.array([2] * N_NEAR + [0.6], np.float32)
# Only a source's share beyond this many times the cell's own is taken: molecules swapped by like cells do no harm.
_HARMLESS = np.float32(1.5)
# In choosing a cell's type, its neighbours may have given this many times what is expected.
_DOUBT = 3
_ENTRIES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Mixture:
    around: Surroundings  # of all cells
    total: np.ndarray
    group: np.ndarray
    profiles: np.ndarray  # groups x genes: the shares in a cell's own molecules
    falloff: Falloff

    def source_shares(self, counts: sparse.csr_array, cells: slice) -> np.ndarray:
        """Sources x stored entries: the gene's share in each near neighbour's group, and in the wide background."""
        around, shares = self.around[cells], np.zeros((N_NEAR + 1, counts.nnz), np.float32)
        _gather(*plain(counts)[:2], self.group[around.neighbors], around.wide_parts(self.total), self.profiles, shares)
        shares[N_NEAR] *= self.falloff.mobility[counts.indices]
        return shares


def likeliest_groups(block: sparse.csc_array, cells: slice, mixture: Mixture) -> np.ndarray:
    """The group that best explains each cell's counts, beside what its neighbours may have given."""
    counts = measured(block).tocsr()
    expected, total = mixture.falloff.expected(mixture.around[cells], mixture.total), mixture.total[cells]
    cell = np.repeat(np.arange(len(total)), np.diff(counts.indptr))
    foreign = _DOUBT * np.einsum("se,es->e", mixture.source_shares(counts, cells), expected[cell])
    size, by_gene = np.maximum(total - expected.sum(1), LEAST_OWN * total), np.ascontiguousarray(mixture.profiles.T)
    to_cells = sparse.csc_array((counts.data, cell, np.arange(counts.nnz + 1)), shape=(len(total), counts.nnz))
    likelihood = np.zeros((len(total), len(mixture.profiles)))
    for part in spans(counts.nnz, _ENTRIES_AT_ONCE):
        rates = size[cell[part], None] * by_gene[counts.indices[part]] + foreign[part, None]
        likelihood += to_cells[:, part] @ np.log(rates)
    return likelihood.argmax(1)


def own_counts(
    block: sparse.csc_array, cells: slice, mixture: Mixture, variation: Variation, seed: int
) -> sparse.csc_array:
    """Each count times its chance of being the cell's own, rounded at random. No cell is emptied."""
    counts = measured(block).tocsr()
    indptr, genes, data = plain(counts)
    cell = np.repeat(np.arange(block.shape[0]), np.diff(indptr))
    own, kept = mixture.profiles[mixture.group[cells][cell], genes], np.empty_like(data)
    prior = mixture.falloff.expected(mixture.around[cells], mixture.total) * _MEANS
    burst, dispersion = np.float32(variation.burst), np.float32(variation.dispersion)
    _own_parts(indptr, data, own, mixture.source_shares(counts, cells), prior, _SHAPES, burst, dispersion, kept)
    _round(cell + cells.start, genes, data, seed, kept)
    emptied = np.bincount(cell, kept, block.shape[0]) == 0
    cleaned, missing = without_zeros(counts, np.where(emptied[cell], data, kept)).tocsc(), unmeasured(block)
    return cleaned + with_data(missing, missing.data * np.nan) if missing.nnz else cleaned


@kernel
def _gather(
    indptr: np.ndarray,
    genes: np.ndarray,
    groups: np.ndarray,
    wide_parts: np.ndarray,
    profiles: np.ndarray,
    shares: np.ndarray,
) -> None:
    for cell in range(len(groups)):
        for rank in range(groups.shape[1]):
            profile, part = profiles[groups[cell, rank]], wide_parts[cell, rank]
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                shares[N_NEAR, entry] += part * profile[np.uint32(genes[entry])]
            if rank < N_NEAR:
                for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                    shares[rank, entry] = profile[np.uint32(genes[entry])]


@kernel
def _own_parts(
    indptr: np.ndarray,
    data: np.ndarray,
    own: np.ndarray,
    shares: np.ndarray,
    priors: np.ndarray,
    shapes: np.ndarray,
    burst: np.float32,
    dispersion: np.float32,
    kept: np.ndarray,
) -> None:
    """EM in each cell. `kept` gets the part of each count that stays."""
    zero, one = np.float32(0), np.float32(1)
    scratch = np.empty((2, np.diff(indptr).max()), np.float32)
    for cell in range(len(priors)):
        entries = slice(indptr[cell], indptr[cell + 1])
        count, level, part, prior = data[entries], own[entries], kept[entries], priors[cell]
        foreign, rate, molecules, total = scratch[0, : len(count)], scratch[1, : len(count)], prior.copy(), count.sum()
        part[:] = 1
        for _ in range(_STEPS):
            size = max(total - molecules.sum(), np.float32(LEAST_OWN) * total)
            _given(molecules, shares, entries, level, zero, foreign)
            for j in range(len(count)):
                # Each molecule is judged by the gene's others in the cell, and not by itself.
                mean = size * level[j]
                extra = burst + dispersion * mean
                mean = (mean + extra * max(count[j] - one, zero) * part[j]) / (one + extra)
                rate[j] = mean + foreign[j]
                part[j] = mean / rate[j]
            for source in range(len(molecules)):
                share, pull = shares[source, entries], zero
                for j in range(len(count)):
                    pull += count[j] * share[j] / rate[j]
                credited = molecules[source] * pull
                molecules[source] = prior[source] * (shapes[source] + credited) / (shapes[source] + prior[source])
        _given(molecules, shares, entries, level, _HARMLESS, foreign)
        for j in range(len(count)):
            part[j] = max(one - foreign[j] / rate[j], part[j])


@kernel
def _given(
    molecules: np.ndarray, shares: np.ndarray, entries: slice, level: np.ndarray, beyond: np.float32, out: np.ndarray
) -> None:
    """The sources' molecules of each gene, as far as their share passes `beyond` times the cell's own `level`."""
    out[:] = 0
    for source in range(len(molecules)):
        share, number = shares[source, entries], molecules[source]
        for j in range(len(out)):
            out[j] += number * max(share[j] - beyond * level[j], np.float32(0))


@kernel
def _round(cells: np.ndarray, genes: np.ndarray, data: np.ndarray, seed: int, kept: np.ndarray) -> None:
    """From parts to counts, in place, by a draw that does not depend on how the cells lie in blocks."""
    for entry in range(len(data)):
        draw = uniform(stream(seed, genes[entry]), cells[entry])
        kept[entry] = max(data[entry] - np.floor(data[entry] * (1 - kept[entry]) + draw), 0)
