"""The gene model on all cells: each gene's molecules per unit of depth, before normalising."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._gene_model.intercepts import fit_factors, local_factors
from scimpeller._gene_model.link import SHARE_RANGE
from scimpeller._gene_model.model import GeneModel, expression_components
from scimpeller._gene_model.on_device import refined_shares
from scimpeller._gene_model.refinement.apply import refine
from scimpeller._gene_model.refinement.rings import BURST, Rings
from scimpeller._gene_model.stratum_sums import stratum_sums
from scimpeller._graphs.partition import stratify
from scimpeller._matrix.data import Data
from scimpeller._matrix.split import Split
from scimpeller._runtime.devices import Resident
from scimpeller._runtime.workers import in_rows, run, spans

# Intercepts are fitted in about so many strata of at least so many like cells, found in so many dimensions.
_STRATA = 32
_STRATUM_SIZE = 40
_STRATUM_DIMENSIONS = 12
_TILE = 2048, 128  # cells x genes, to stay in the cache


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
    is_complete: bool  # every cell measured every gene

    @cached_property
    def varies(self) -> np.ndarray:
        return self.genes.signal | (self.raw > 0)

    @cached_property
    def light(self) -> np.ndarray:
        """Whether a gene's share is just (rate + burst * observed share) / (1 + burst), as for flat and faint genes."""
        return (self.genes.faint | ~self.genes.signal) & (self.raw == 0) & self.is_complete

    @cached_property
    def own_part(self) -> np.ndarray:
        """For light genes, burst / (1 + burst)."""
        return 1 - 1 / (1 + self.genes.weights[:, BURST] * self.light)

    def light_entries(self, cells: np.ndarray, genes: np.ndarray, observed_share: np.ndarray) -> np.ndarray:
        rates, follows = self.factors[self.stratum[cells], genes], self.genes.follows[genes]
        rates[follows] *= self.genes.rates_at(self.embedding, cells[follows], genes[follows])
        return rates + self.own_part[genes] * (observed_share - rates)

    def summed_rates(self, genes: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """For each cell, the part of the light `genes`' shares that its counts play no role in, summed by `weight`."""
        factors = (self.factors[:, genes] * (1 - self.own_part[genes]) * weight).astype(np.float32)
        order = np.argsort(self.stratum, kind="stable")

        def of_cells(cells: np.ndarray) -> np.ndarray:
            embedding, own_factors = self.embedding[cells], factors[self.stratum[cells[0]]]
            tiles = (
                self.genes.rates(embedding, genes[part]) @ own_factors[part] for part in spans(len(genes), _TILE[1])
            )
            return sum(tiles, np.zeros(len(cells)))

        cuts = np.union1d(np.flatnonzero(np.diff(self.stratum[order])) + 1, np.arange(_TILE[0], len(order), _TILE[0]))
        sums = np.empty(len(order))
        sums[order] = np.concatenate(run(of_cells, np.split(order, cuts.astype(int))))
        return sums

    def of_genes(self, counts: sparse.csc_array, genes: np.ndarray, with_evidence: bool = False) -> list[np.ndarray]:
        """Cells x genes shares from the `counts` of `genes`, and if asked the refinement's evidence."""
        head, factors, raw = self.genes, self.factors[:, genes], self.raw[genes]
        weights = head.weights[genes].T
        by_gene = counts, head.coefficients[genes].T, head.bend[genes], head.knot[genes], factors, weights, raw
        if found := self.resident(partial(refined_shares, with_evidence=with_evidence), *by_gene):
            return found

        light = self.light[genes] & (2 * self.light[genes].sum() > len(genes)) & (not with_evidence)
        own_part = self.own_part[genes] * light
        factors = factors * (1 - own_part)

        def unrefined(rows: slice) -> np.ndarray:
            rates = head.rates(self.embedding[rows], genes)
            rates *= np.take(factors, self.stratum[rows], axis=0)
            return np.clip(rates, *SHARE_RANGE, out=rates)

        shares = in_rows(unrefined, len(self.depth), 4096)
        if light.any():  # only the others need their neighbours
            entries, others = counts.tocoo(), np.ascontiguousarray(shares[:, ~light])
            depth = np.maximum(self.depth[entries.row], 1e-9)
            shares[entries.row, entries.col] += own_part[entries.col] * entries.data / depth
            refine(others, counts[:, ~light], self.depth, self.rings, weights[:, ~light], raw[~light])
            shares[:, ~light] = others
            return [shares]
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
    observed, expected = stratum_sums(data.counts, genes, embedding, depth, stratum, without)

    batch_of_stratum = np.zeros(stratum.max() + 1, dtype=int)
    batch_of_stratum[stratum] = data.batch
    to_batches = np.eye(data.n_batches)[:, batch_of_stratum]
    levels = fit_factors(to_batches @ observed, to_batches @ expected)
    factors, follows = levels[batch_of_stratum], genes.follows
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
    is_complete = bool(data.common.all() and data.measures_common.all())
    return Shares(
        genes,
        observed.sum(0),
        levels,
        factors.astype(np.float32),
        raw,
        embedding,
        depth,
        stratum,
        rings,
        resident,
        is_complete,
    )
