"""The evidence: how well the model predicts the molecules that were set aside, and how well the raw counts do."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from scimpeller._gene_model.pool import ShareSums, fit_reliability, pool_factors
from scimpeller._gene_model.refinement.rings import BURST, OWN
from scimpeller._gene_model.shares import Shares
from scimpeller._matrix.blocks import gene_panels
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import drop_unmeasured, measured, unmeasured, without_zeros
from scimpeller._matrix.split import Split

# Raw counts predict zeros, so they are scored after the blend with the mean profile that suits them best.
_RAW_PARTS = np.array([0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97], dtype=np.float32)
# A gene falls back by the best of these parts, if that gains so many nats: by chance, one gene in 400 does.
_FALL_BACKS = np.array([0.25, 0.5, 0.75, 0.95], dtype=np.float32)
_CONVINCING_NATS = 6.0
_PANEL_MOLECULES = 2**20
_SAMPLED_GENES = 500


@dataclass(frozen=True)
class Scores:
    """Gains are in bits per held-out molecule, over one profile for all cells."""

    gain: float
    raw_gain: float
    n_molecules: float
    gene_gain: np.ndarray
    cell_gain: np.ndarray
    gene_held: np.ndarray
    cell_held: np.ndarray
    fall_back: np.ndarray  # each gene's blend towards its raw counts
    reliability: float  # of the signal's summed shares


@dataclass(frozen=True)
class _Tally:
    # 6 x cells: the held-out molecules and the summed shares, each of genes with signal and of flat ones; the
    # molecules' log ratio of model to profile; and the profile's summed shares
    by_cell: np.ndarray
    by_gene: np.ndarray  # 3 x genes: held-out molecules, nats gained, fall-back
    raw: np.ndarray  # blends x genes: nats gained by the raw counts


def score(rates: Shares, data: Data, split: Split, held_depth: np.ndarray, may_fall_back: bool = True) -> Scores:
    """The scores of the layer as it will be delivered. `rates` must not have seen the split's test share.

    A gene without any other molecule has no estimate to score, nor has one that keeps its observed counts. The gain is
    the mean over held-out molecules of log2(share in the layer / share in the mean profile).
    """
    scored = (rates.raw == 0) & (rates.molecules > 0)
    if not data.has_counts:  # a hidden entry has no count of its own
        weights = rates.genes.weights.copy()
        weights[:, [OWN, BURST]] = 0
        rates = replace(rates, genes=replace(rates.genes, weights=weights))
    by_cell, by_gene, raw = np.zeros((6, data.n_cells)), np.zeros((3, data.n_genes)), np.zeros(len(_RAW_PARTS))
    light = np.flatnonzero(scored & rates.light)
    by_cell[2:4] = _light_sums(rates, data, light)
    panels = gene_panels(np.flatnonzero(scored & ~rates.light), data.n_cells) + _by_molecules(light, rates.molecules)
    for genes, tally in zip(panels, data.counts.by_genes(_tally, panels, rates, split, held_depth, may_fall_back)):
        by_cell += tally.by_cell
        by_gene[:, genes] = tally.by_gene
        raw += tally.raw.sum(1)
    held_signal, held_flat, signal_sum, flat_sum, log_ratio, profile_sum = by_cell
    gene_held, gene_nats, fall_back = by_gene

    sums, cell_held = ShareSums(signal_sum, flat_sum, data.measures_common), held_signal + held_flat
    reliability = fit_reliability(sums, held_signal, held_flat)
    signal_factor, pool_factor = pool_factors(sums, reliability)
    cell_nats = log_ratio + held_signal * np.log(signal_factor) + held_flat * np.log(pool_factor)
    cell_nats += cell_held * np.log(np.maximum(profile_sum, 1e-30))
    in_bits = 1 / np.log(2) / max(cell_held.sum(), 1)
    return Scores(
        gain=float(cell_nats.sum() * in_bits),
        raw_gain=float(max(raw.max(), 0) * in_bits),
        n_molecules=float(cell_held.sum()),
        gene_gain=_per_molecule(gene_nats, gene_held),
        cell_gain=_per_molecule(cell_nats, cell_held),
        gene_held=gene_held.astype(np.float32),
        cell_held=cell_held.astype(np.float32),
        fall_back=fall_back.astype(np.float32),
        reliability=reliability,
    )


def _by_molecules(genes: np.ndarray, molecules: np.ndarray) -> list[np.ndarray]:
    """Panels of light genes, whose cost follows their counts."""
    panel = np.cumsum(molecules[genes]) // _PANEL_MOLECULES
    return np.split(genes, np.flatnonzero(np.diff(panel)) + 1) if len(genes) else []


def _light_sums(rates: Shares, data: Data, genes: np.ndarray) -> np.ndarray:
    """2 x cells: the summed rates of the light `genes` with signal, from a sample of them, and of the flat ones."""
    signal, flat = genes[rates.genes.signal[genes]], genes[~rates.genes.signal[genes]]
    # A gene is drawn in proportion to its molecules, evenly along the list.
    chance = np.minimum(_SAMPLED_GENES * rates.molecules[signal] / max(rates.molecules[signal].sum(), 1), 1)
    drawn = np.diff(np.floor(np.cumsum(chance) + 0.5), prepend=0) > 0
    weight = 1 / chance[drawn]
    weight *= rates.molecules[signal].sum() / max(weight @ rates.molecules[signal[drawn]], 1)
    return np.array([rates.summed_rates(signal[drawn], weight), rates.levels[:, flat].sum(1)[data.batch]])


def _per_molecule(nats: np.ndarray, held: np.ndarray) -> np.ndarray:
    return np.divide(nats / np.log(2), held, out=np.zeros(len(held)), where=held > 0).astype(np.float32)


def _tally(
    counts: sparse.csc_array,
    genes: np.ndarray,
    rates: Shares,
    split: Split,
    held_depth: np.ndarray,
    may_fall_back: bool,
) -> _Tally:
    n_cells, n_genes = counts.shape
    held, seen = split.test_and_rest(counts, slice(0, n_cells), genes)
    is_light, missing = rates.light[genes[0]], unmeasured(seen)
    shares = None if is_light else drop_unmeasured(rates.of_genes(seen, genes)[0], seen)
    tested = np.flatnonzero(held.data > 0)
    held, own = without_zeros(held, held.data), seen.data[tested]
    seen, per_depth = measured(seen), 1 / np.where(rates.depth > 0, rates.depth, np.inf)
    profile = seen.sum(0) / np.maximum(rates.depth.sum(dtype=float) - missing.T @ rates.depth.astype(float), 1)
    profile = profile.astype(np.float32)

    cell, gene = held.indices, np.repeat(np.arange(n_genes), np.diff(held.indptr))
    own, flat = (own * per_depth[cell]).astype(np.float32), profile[gene]
    own_total = seen.T @ (held_depth * per_depth)
    flat_total = profile * (held_depth.sum(dtype=float) - missing.T @ held_depth)
    if shares is None:  # the intercepts have made each gene's total that of its counts
        model, model_total = rates.light_entries(cell, genes[gene], own), flat_total.copy()
    else:
        model, model_total = shares.ravel()[cell * np.int64(n_genes) + gene], held_depth @ shares
    model = np.maximum(model, 1e-30)
    to_genes = sparse.csr_array((held.data, np.arange(held.nnz), held.indptr), shape=(n_genes, held.nnz))

    def blends(parts: np.ndarray, base: np.ndarray, base_total: np.ndarray) -> np.ndarray:
        """Parts x genes: the Poisson nats that the held-out molecules gain if `base` takes in the own share."""
        logs = to_genes @ np.log1p((own / base - 1)[:, None] * parts)
        return logs.T - parts[:, None] * (own_total - base_total)

    gains = blends(_FALL_BACKS, model, model_total)
    is_convincing = may_fall_back & (gains.max(0) > _CONVINCING_NATS)
    fall_back = np.where(is_convincing, _FALL_BACKS[gains.argmax(0)], 0).astype(np.float32)
    model += fall_back[gene] * (own - model)
    model_total += fall_back * (own_total - model_total)

    log_ratio, signal = np.log(model / flat), rates.genes.signal[genes] | (fall_back > 0)
    if shares is None:  # the rest is in `_light_sums`
        signal_sum, flat_sum = seen @ rates.own_part[genes] * per_depth, np.zeros(n_cells)
    else:
        signal_sum, flat_sum = (shares @ np.column_stack([signal * (1 - fall_back), ~signal]).astype(np.float32)).T
        signal_sum = signal_sum + seen @ fall_back * per_depth
    by_cell = [
        held @ signal.astype(np.float32),
        held @ (~signal).astype(np.float32),
        signal_sum,
        flat_sum,
        np.bincount(cell, held.data * log_ratio, n_cells),
        profile.sum(dtype=float) - missing @ profile.astype(float),
    ]
    by_gene = [held.sum(0), to_genes @ log_ratio - model_total + flat_total, fall_back]
    return _Tally(np.array(by_cell, np.float32), np.array(by_gene), blends(_RAW_PARTS, flat, flat_total))
