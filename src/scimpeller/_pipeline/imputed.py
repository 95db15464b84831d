"""One data set, imputed alone, as a panel or as a reference."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._encoders.impeller.settings import Impeller
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.sample import Cells, choose_cells, sample_size
from scimpeller._gene_model.expression import Expression
from scimpeller._gene_model.refinement.rings import spatial_rings
from scimpeller._gene_model.shares import Shares
from scimpeller._matrix.blocks import gene_panels
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import measured
from scimpeller._pipeline.fit import fit
from scimpeller._pipeline.methods import Settings
from scimpeller._pipeline.model import FittedModel
from scimpeller._pipeline.predict import predict_expression, shares_of_cells
from scimpeller._pipeline.transfer import transfer
from scimpeller._reference.inputs import LeftOut, Panel, ReferenceGenes

# So many of the panel's cells are aligned with the reference, and check the predictions.
_SAMPLE_CELLS = 3000
# The shared genes are left out in so many turns.
_TURNS = 4
# A panel's most telling genes are its features: at most so many that the reference has, and so many that it lacks.
_MOST_SHARED = 400
_MOST_OTHERS = 200
# The reference is a bounded sample. Its network is trained briefly, since only its genes' values are used.
_REFERENCE_CELLS = 12_000
_REFERENCE_SETTINGS = Impeller(max_steps=100)


@dataclass(frozen=True)
class Imputed:
    data: Data
    model: FittedModel
    expression: Expression
    gene_nats: np.ndarray  # gained on held-out molecules

    @classmethod
    def of(cls, data: Data, settings: Settings, gene_graph: GeneGraph, seed: int, device: Any) -> "Imputed":
        fitted = fit(data, settings, gene_graph, seed, device)
        expression, scores, _ = predict_expression(fitted.model, data, fitted.cells, seed, device)
        return cls(data, fitted.model, expression, scores.gene_gain * scores.gene_held)

    def counts(self, genes: np.ndarray) -> Iterator[np.ndarray]:
        """Cells x genes expected counts, a few genes at a time."""
        panels = gene_panels(genes, self.data.n_cells)
        return self.data.counts.by_genes(_expected_counts, panels, self.expression, self.data.step.astype(np.float32))

    def most_telling(self, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the `shared` genes to use, and which of the others."""
        others = np.setdiff1d(np.flatnonzero(self.expression.shares.varies), shared)
        chosen = np.sort(np.argsort(-self.gene_nats[shared], kind="stable")[:_MOST_SHARED])
        return chosen, np.sort(others[np.argsort(-self.gene_nats[others], kind="stable")[:_MOST_OTHERS]])

    def as_panel(self, shared: np.ndarray, others: np.ndarray) -> Panel:
        genes, total = np.concatenate([shared, others]), self.data.total.astype(np.float32)
        shares = (counts / total[:, None] for counts in self.counts(genes))
        return Panel.of(shares, len(genes), len(shared), total, _graphs(self.expression.shares, self.data))

    def as_reference(self, genes: np.ndarray) -> ReferenceGenes:
        """Of counts that are in memory. An entry that was not measured takes its imputed value."""
        observed = self.data.counts.columns(genes)
        imputed = _expected_counts(observed, genes, self.expression, self.data.step.astype(np.float32))
        observed = observed.toarray(order="C")
        follows = self.model.genes.coefficients[genes].any(1)
        return ReferenceGenes(
            np.where(np.isnan(observed), imputed, observed), imputed, follows, self.data.total.astype(np.float32)
        )

    def sample(self, seed: int) -> np.ndarray:
        return np.flatnonzero(choose_cells(self.data, seed, _SAMPLE_CELLS).reference)

    def left_out(
        self, shared: np.ndarray, others: np.ndarray, cells: np.ndarray, seed: int, device: Any
    ) -> list[LeftOut]:
        """The `cells` imputed anew without each part of the shared genes, whose counts shaped all imputed values."""
        whole = self.data.subset(cells, np.arange(self.data.n_genes))
        everyone, spatial = np.arange(len(cells)), spatial_rings(whole.spatial_graph, len(cells))
        graphs = Cells.of(whole, np.ones(len(cells), dtype=bool))
        # Strong and weak genes are spread evenly over the turns.
        turn = np.argsort(np.argsort(-self.model.profile[shared], kind="stable")) % _TURNS

        def without(hidden: np.ndarray) -> LeftOut:
            listed = ~np.isin(np.arange(whole.n_genes), shared[hidden])
            data, position = whole.subset(everyone, np.flatnonzero(listed)), np.where(listed, listed.cumsum() - 1, -1)
            model, raw = transfer(self.model, position, listed, data.n_genes), self.expression.shares.raw[listed]
            shares = shares_of_cells(model, data, graphs, spatial, raw, device)[0]
            genes = position[np.concatenate([shared[~hidden], others])]
            values = [shares.of_genes(data.counts.columns(genes), genes)[0]]
            panel = Panel.of(values, len(genes), (~hidden).sum(), data.total.astype(np.float32), _graphs(shares, data))
            observed = measured(whole.counts.columns(shared[hidden])).toarray()
            return LeftOut(panel, np.flatnonzero(hidden), observed)

        return [without(turn == number) for number in range(_TURNS)]


def impute_reference(data: Data, seed: int, device: Any) -> tuple[Imputed, np.ndarray]:
    """A sample of the reference, imputed without any positions, and which cells it holds."""
    data = replace(data, spatial_graph=None, touching=None, fixed_gene_graph=None)
    cells = np.arange(data.n_cells)
    if data.n_cells > sample_size(data.n_stored, _REFERENCE_CELLS):
        cells = np.flatnonzero(choose_cells(data, seed, _REFERENCE_CELLS).reference)
    return Imputed.of(
        data.subset(cells, np.arange(data.n_genes)), _REFERENCE_SETTINGS, GeneGraph(), seed, device
    ), cells


def _graphs(shares: Shares, data: Data) -> list[sparse.csr_array]:
    return [shares.rings.alike(), *([] if data.spatial_graph is None else [data.spatial_graph])]


def _expected_counts(
    counts: sparse.csc_array, genes: np.ndarray, expression: Expression, step: np.ndarray
) -> np.ndarray:
    return expression.of_genes(counts, genes)[0] / step[:, None]
