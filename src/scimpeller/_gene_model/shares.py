"""The gene model on all cells: each gene's molecules per unit of depth, before normalising."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._gene_model.intercepts import fit_factors, local_factors
from scimpeller._gene_model.link import SHARE_RANGE
from scimpeller._gene_model.model import GeneModel, expression_components
from scimpeller._gene_model.on_device import refined_shares
from scimpeller._gene_model.refinement.apply import refine
from scimpeller._gene_model.refinement.rings import Rings
from scimpeller._graphs.partition import stratify
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import batch_sums, drop_unmeasured, measured, unmeasured
from scimpeller._matrix.split import Split
from scimpeller._runtime.devices import Resident
from scimpeller._runtime.products import product
from scimpeller._runtime.workers import in_rows, spans

# Intercepts are fitted in about so many strata of at least so many like cells, found in so many dimensions.
_STRATA = 32
_STRATUM_SIZE = 40
_STRATUM_DIMENSIONS = 12


@dataclass(frozen=True)
class Shares:
    """All that the shares depend on, besides a gene's own counts."""

    genes: GeneModel
    molecules: np.ndarray  # of each gene
    levels: np.ndarray  # batches x genes: the intercepts, which for a flat gene are its shares
    factors: np.ndarray  # strata x genes: the intercepts, moved where a gene departs from its regression
    raw: np.ndarray  # each gene's fall-back towards its observed share
    embedding: np.ndarray  # cells x directions
    depth: np.ndarray
    stratum: np.ndarray
    rings: Rings
    resident: Resident

    @cached_property
    def varies(self) -> np.ndarray:
        return self.genes.signal | (self.raw > 0)

    def of_genes(self, counts: sparse.csc_array, genes: np.ndarray, with_evidence: bool = False) -> list[np.ndarray]:
        """Cells x genes shares from the `counts` of `genes`, and if asked the refinement's evidence."""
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


def fit_shares(
    genes: GeneModel,
    data: Data,
    without: Split | None,
    embedding: np.ndarray,
    depth: np.ndarray,
    rings: Rings,
    raw: np.ndarray,
    device: Any,
    by_stratum: bool = True,
) -> Shares:
    """Fit the intercepts to all cells, from all molecules or `without` a split's test share."""
    points = expression_components(embedding, genes.coefficients, _STRATUM_DIMENSIONS)
    stratum = stratify(points, data.batch, _STRATA, _STRATUM_SIZE, np.random.default_rng(0), depth)
    observed, expected = reduce(np.add, data.counts.by_cells(_sums, genes, embedding, depth, stratum, without))

    batch_of_stratum = np.zeros(stratum.max() + 1, dtype=int)
    batch_of_stratum[stratum] = data.batch
    to_batches = np.eye(data.n_batches)[:, batch_of_stratum]
    levels = fit_factors(to_batches @ observed, to_batches @ expected)
    factors, follows = levels[batch_of_stratum], genes.coefficients.any(1)
    if by_stratum:
        factors[:, follows] *= local_factors(observed[:, follows], (expected * factors)[:, follows])

    resident = Resident(
        device,
        embedding=embedding,
        depth=depth,
        stratum=stratum,
        indptr=rings.indptr.astype(np.int32),
        indices=rings.indices,
    )
    return Shares(
        genes, observed.sum(0), levels, factors.astype(np.float32), raw, embedding, depth, stratum, rings, resident
    )


def _sums(
    block: sparse.csc_array,
    cells: slice,
    head: GeneModel,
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
