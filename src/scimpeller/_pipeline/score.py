"""The evidence: how well the model predicts the molecules that were set aside, and how well the raw counts do."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from scimpeller._counts.blocks import gene_panels
from scimpeller._counts.matrix import measured, unmeasured, without_zeros
from scimpeller._counts.refine import BURST, OWN
from scimpeller._counts.split import Split
from scimpeller._pipeline.data import Data
from scimpeller._pipeline.predict import Applied, Rates, drop_unmeasured

# Raw counts predict zeros, so they are scored after the blend with the mean profile that suits them best.
_RAW_PARTS = np.array([0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.97], dtype=np.float32)
_FALL_BACKS = np.array([0.25, 0.5, 0.75, 0.95], dtype=np.float32)
_CONVINCING_NATS = 6.0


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
    fall_back: np.ndarray  # each gene's blend towards its raw counts; the gains are from before it


@dataclass(frozen=True)
class _Tally:
    by_cell: np.ndarray  # 4 x cells: held-out molecules, their log ratio, the model's and the profile's summed shares
    by_gene: np.ndarray  # 2 x genes: held-out molecules, nats gained
    raw: np.ndarray  # blends x genes: nats gained by the raw counts
    blended: np.ndarray  # blends x genes: nats gained over the model by falling back


def score(applied: Applied, data: Data, split: Split, scored: np.ndarray) -> Scores:
    """The scores on the genes marked `scored`. `applied` must not have seen the split's test share."""
    rates = applied.rates
    if data.whole_entries:  # a hidden entry has no count of its own
        weights = rates.genes.weights.copy()
        weights[:, [OWN, BURST]] = 0
        rates = replace(rates, genes=replace(rates.genes, weights=weights))
    by_cell, rest = np.zeros((4, data.n_cells)), []
    for tally in data.counts.by_genes(
        _tally, gene_panels(np.flatnonzero(scored), data.n_cells), rates, split, applied.held_depth
    ):
        by_cell += tally.by_cell
        rest.append((tally.by_gene, tally.raw, tally.blended))
    by_gene, raw, blended = (np.zeros((len(rows), data.n_genes)) for rows in rest[0])
    by_gene[:, scored], raw[:, scored], blended[:, scored] = map(np.hstack, zip(*rest))
    cell_held, log_ratio, model_sum, profile_sum = by_cell
    cell_nats = log_ratio - cell_held * np.log(model_sum / profile_sum)
    in_bits = 1 / np.log(2) / max(cell_held.sum(), 1)
    return Scores(
        gain=float(cell_nats.sum() * in_bits),
        raw_gain=float(max(raw.sum(1).max(), 0) * in_bits),
        n_molecules=float(cell_held.sum()),
        gene_gain=_per_molecule(by_gene[1], by_gene[0]),
        cell_gain=_per_molecule(cell_nats, cell_held),
        gene_held=by_gene[0].astype(np.float32),
        cell_held=cell_held.astype(np.float32),
        fall_back=np.where(blended.max(0) > _CONVINCING_NATS, _FALL_BACKS[blended.argmax(0)], 0).astype(np.float32),
    )


def _per_molecule(nats: np.ndarray, held: np.ndarray) -> np.ndarray:
    return np.divide(nats / np.log(2), held, out=np.zeros(len(held)), where=held > 0).astype(np.float32)


def _tally(counts: sparse.csc_array, genes: np.ndarray, rates: Rates, split: Split, held_depth: np.ndarray) -> _Tally:
    n_cells, n_genes = counts.shape
    held, seen = split.test_and_rest(counts, slice(0, n_cells), genes)
    shares, missing = drop_unmeasured(rates.shares(seen, genes)[0], seen), unmeasured(seen)
    tested = np.flatnonzero(held.data > 0)
    held, own = without_zeros(held, held.data), seen.data[tested]
    seen, per_depth = measured(seen), 1 / np.where(rates.depth > 0, rates.depth, np.inf)
    profile = (seen.sum(0) + 0.5) / np.maximum(rates.depth.sum(dtype=float) - missing.T @ rates.depth.astype(float), 1)
    profile = profile.astype(np.float32)

    cell, gene = held.indices, np.repeat(np.arange(n_genes), np.diff(held.indptr))
    model, flat = np.maximum(shares.ravel()[cell * np.int64(n_genes) + gene], 1e-30), profile[gene]
    own = (own * per_depth[cell]).astype(np.float32)
    model_total, own_total = held_depth @ shares, seen.T @ (held_depth * per_depth)
    flat_total = profile * (held_depth.sum(dtype=float) - missing.T @ held_depth)
    to_genes = sparse.csr_array((held.data, np.arange(held.nnz), held.indptr), shape=(n_genes, held.nnz))

    def blends(parts: np.ndarray, base: np.ndarray, base_total: np.ndarray) -> np.ndarray:
        logs = to_genes @ np.log1p((own / base - 1)[:, None] * parts)
        return logs.T - parts[:, None] * (own_total - base_total)

    log_ratio = np.log(model / flat)
    by_cell = [
        np.bincount(cell, held.data, n_cells),
        np.bincount(cell, held.data * log_ratio, n_cells),
        shares @ np.ones(n_genes, np.float32),
        profile.sum(dtype=float) - missing @ profile.astype(float),
    ]
    by_gene = [held.sum(0), to_genes @ log_ratio - model_total + flat_total]
    return _Tally(
        np.array(by_cell, np.float32),
        np.array(by_gene),
        blends(_RAW_PARTS, flat, flat_total),
        blends(_FALL_BACKS, model, model_total),
    )
