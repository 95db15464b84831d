"""From a fitted model to expected counts, for any block of cells and genes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._counts.blocks import gene_panels
from scimpeller._counts.intercepts import fit_factors, local_factors
from scimpeller._counts.link import SHARE_RANGE
from scimpeller._counts.matrix import batch_sums, measured, unmeasured
from scimpeller._counts.pool import ShareSums, pool_factors
from scimpeller._counts.refine import Rings, refine
from scimpeller._counts.split import Split
from scimpeller._device.prediction import Resident, refined_shares
from scimpeller._graphs.partition import stratify
from scimpeller._models.encoder import Encoder
from scimpeller._pipeline.data import Data
from scimpeller._pipeline.embedding import by_expression
from scimpeller._pipeline.model import Fit, Genes
from scimpeller._pipeline.survey import Survey
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import in_rows, spans

_STRATA, _STRATUM_SIZE, _STRATUM_DIMENSIONS = 32, 40, 12


@dataclass(frozen=True)
class Rates:
    """A model applied to some cells: all that their unnormalised rates depend on, besides the counts."""

    genes: Genes
    factors: np.ndarray  # strata x genes
    raw: np.ndarray  # each gene's fall-back towards its observed share
    embedding: np.ndarray
    depth: np.ndarray
    stratum: np.ndarray  # cells of one batch and like embedding
    rings: Rings
    resident: Resident = field(default_factory=Resident)

    def on(self, device: Any) -> "Rates":
        arrays = {"embedding": self.embedding, "depth": self.depth, "stratum": self.stratum}
        rings = {"indptr": self.rings.indptr.astype(np.int32), "indices": self.rings.indices}
        return replace(self, resident=Resident(device, **arrays, **rings))

    def shares(self, counts: sparse.csc_array, genes: np.ndarray, with_evidence: bool = False) -> list[np.ndarray]:
        """Cells x genes molecules per unit of depth, from the `counts` of `genes`, and the refinement's evidence."""
        head, factors, raw = self.genes, self.factors[:, genes], self.raw[genes]
        weights = head.weights[genes].T
        by_gene = counts, head.coefficients[genes].T, head.bend[genes], head.knot[genes], factors, weights, raw
        if found := self.resident(partial(refined_shares, with_evidence=with_evidence), *by_gene):
            return found

        def unrefined(rows: slice) -> np.ndarray:
            rates = head.rates(self.embedding[rows], genes)
            rates *= np.take(factors, self.stratum[rows], axis=0)
            return np.clip(rates, *SHARE_RANGE, out=rates)

        shares = in_rows(unrefined, len(self.depth), 4096)
        evidence = [np.empty_like(shares)] if with_evidence else []
        refine(shares, counts, self.depth, self.rings, weights, raw, *evidence)
        return [shares, *evidence]


@dataclass(frozen=True)
class Applied:
    rates: Rates
    molecules: np.ndarray  # of each gene
    levels: np.ndarray  # batches x genes: the intercepts, which for a flat gene are its shares
    held_depth: np.ndarray  # each cell's in the test share, if that was left out
    distances: sparse.csr_array | None  # of the gene graph


def apply(model: Fit, encoder: Encoder, data: Data, seen: Survey, raw: np.ndarray, device: Any) -> Applied:
    """Embed all cells and fit the intercepts, from the molecules that the survey has `seen`."""
    depth, without = seen.depth, seen.without
    embedding, coefficients = model.embedder.embed(encoder, seen.view, device), model.genes.coefficients
    points = by_expression(embedding, coefficients, _STRATUM_DIMENSIONS)
    stratum = stratify(points, data.batch, _STRATA, _STRATUM_SIZE, np.random.default_rng(0), depth)
    batch = np.zeros(stratum.max() + 1, dtype=int)
    batch[stratum] = data.batch
    observed, expected = reduce(np.add, data.counts.by_cells(_sums, model.genes, embedding, depth, stratum, without))
    pool = np.eye(data.n_batches)[:, batch]
    levels = fit_factors(pool @ observed, pool @ expected)
    factors = levels[batch]
    follows = coefficients.any(1)
    factors[:, follows] *= local_factors(observed[:, follows], (expected * factors)[:, follows])
    rates = Rates(model.genes, factors.astype(np.float32), raw, embedding, depth, stratum, seen.rings)
    return Applied(rates.on(device), observed.sum(0), levels, seen.held_depth, seen.distances)


def _sums(
    block: sparse.csc_array,
    cells: slice,
    head: Genes,
    embedding: np.ndarray,
    depth: np.ndarray,
    stratum: np.ndarray,
    without: Split | None,
) -> np.ndarray:
    """2 x strata x genes: the molecules, and the head's sums over the measured entries, without intercepts."""
    block, n_strata = block if without is None else without.test_and_rest(block, cells)[1], stratum.max() + 1
    exposure = sparse.csr_array((depth[cells], (stratum[cells], np.arange(block.shape[0]))), (n_strata, block.shape[0]))
    sums, missing = np.empty((2, n_strata, block.shape[1])), unmeasured(block)
    sums[0], sums[1] = batch_sums(measured(block), stratum[cells], n_strata), exposure.sum(1, dtype=float)[:, None]
    varying = np.flatnonzero(head.coefficients.any(1) | (np.diff(missing.indptr) > 0))
    for span in spans(len(varying), 64):
        genes = varying[span]
        rates = drop_unmeasured(head.rates(embedding[cells], genes), block[:, genes] if missing.nnz else missing)
        sums[1][:, genes] = product(exposure, rates)
    return sums


@dataclass(frozen=True)
class Predictor:
    """Expected expression, on the input's scale before any log or root."""

    rates: Rates
    signal: np.ndarray
    scales: np.ndarray  # cells x 2: from shares to values, for flat genes and for those with signal
    spread: Callable[[Rates, np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None = None

    def __call__(self, counts: sparse.csc_array, genes: np.ndarray) -> list[np.ndarray]:
        """Cells x genes means, and SDs if calibrated, from all cells' `counts` of `genes`.

        It uses no statistic of the block.
        """
        mean, *evidence = self.rates.shares(counts, genes, with_evidence=self.spread is not None)
        relative_sd = None if self.spread is None else self.spread(self.rates, genes, mean, *evidence)
        kinds = np.array([~self.signal[genes], self.signal[genes]], dtype=np.float32)
        for part in spans(len(mean), 4096):
            mean[part] *= self.scales[part] @ kinds
        return [mean] if relative_sd is None else [mean, mean * relative_sd]


def normalise(applied: Applied, data: Data, reliability: float) -> Predictor:
    """One pass over the genes with signal, after which any gene can be predicted alone."""
    rates, signal = applied.rates, applied.rates.genes.signal | (applied.rates.raw > 0)
    refined = np.zeros(data.n_cells)
    for part in data.counts.by_genes(_measured_sum, gene_panels(np.flatnonzero(signal), data.n_cells), rates):
        refined += part
    flat = np.concatenate(list(data.counts.by_cells(_flat_sum, applied.levels * ~signal, data.batch)))
    signal_factor, pool_factor = pool_factors(ShareSums(refined, flat, data.measures_common), reliability)
    scales = np.column_stack([pool_factor, signal_factor]) * (data.total * data.step)[:, None]
    return Predictor(rates, signal, scales.astype(np.float32))


def _measured_sum(counts: sparse.csc_array, genes: np.ndarray, rates: Rates) -> np.ndarray:
    return drop_unmeasured(rates.shares(counts, genes)[0], counts) @ np.ones(len(genes), np.float32)


def drop_unmeasured(values: np.ndarray, counts: sparse.csc_array) -> np.ndarray:
    """`values` with zeros, in place, where `counts` was not measured."""
    if np.isnan(counts.data).any():
        values[unmeasured(counts).nonzero()] = 0
    return values


def _flat_sum(block: sparse.csc_array, cells: slice, shares: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """The batches x genes `shares`, summed over each cell's measured genes."""
    missing = (unmeasured(block) @ shares.T)[np.arange(block.shape[0]), batch[cells]]
    return np.maximum(shares.sum(1)[batch[cells]] - missing, 0)
