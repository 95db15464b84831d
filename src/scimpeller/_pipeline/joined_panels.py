"""Genes that whole batches did not measure, predicted with the batches that did as their reference.

The default model takes such a batch to lie where it falls in the embedding, which fails between studies.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._encoders.impeller.settings import Impeller
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._matrix.data import Data
from scimpeller._matrix.operations import batch_sums, unmeasured
from scimpeller._pipeline.imputed import Imputed, impute_reference
from scimpeller._pipeline.outcome import Estimate
from scimpeller._pipeline.predict_genes import Prediction, predict_from_reference
from scimpeller._reference.model import LEAST_SHARED

# A panel or a reference needs so many cells to be imputed alone.
_LEAST_CELLS = 50
# Objects that were joined from many filtered samples have many patterns of gaps. A panel asks only so many others.
_MOST_REFERENCES = 3


@dataclass(frozen=True)
class _Gap:
    cells: np.ndarray
    genes: np.ndarray  # sorted
    prediction: Prediction


@dataclass(frozen=True)
class JoinedExpression:
    """The default model's expression, with the gaps filled."""

    expression: Estimate
    gaps: list[_Gap]

    def of_genes(self, counts: sparse.csc_array, genes: np.ndarray) -> list[np.ndarray]:
        mean, *sds = self.expression.of_genes(counts, genes)
        for gap in self.gaps:
            if len(columns := np.flatnonzero(np.isin(genes, gap.genes))):
                place = np.ix_(gap.cells, columns)
                values = gap.prediction.of_genes(np.searchsorted(gap.genes, genes[columns]))
                for sd in sds:  # it keeps its size relative to the mean
                    sd[place] = sd[place] / np.maximum(mean[place], 1e-30) * values
                mean[place] = values
        return [mean, *sds]


def fill_gaps(expression: Estimate, data: Data, seed: int, device: Any) -> Estimate:
    if data.n_batches == 1 or data.common.all():
        return expression
    n_missing = sum(data.counts.by_cells(_missing_by_batch, data.batch, data.n_batches))
    has_gene, panel_of_batch = np.unique(n_missing < np.bincount(data.batch)[:, None], axis=0, return_inverse=True)
    cells = [np.flatnonzero(panel_of_batch.ravel()[data.batch] == number) for number in range(len(has_gene))]
    has_gene[[len(members) < _LEAST_CELLS for members in cells]] = False

    def alone(number: int) -> Data:
        return data.subset(cells[number], np.flatnonzero(has_gene[number]))

    as_panel = cache(lambda number: Imputed.of(alone(number), Impeller(), GeneGraph(), seed, device))
    as_reference = cache(lambda number: impute_reference(alone(number), seed, device)[0])
    gaps, position = [], has_gene.cumsum(1) - 1
    for panel, own in enumerate(has_gene):
        lacking, can_help = ~own, (has_gene & own).sum(1) >= LEAST_SHARED
        for _ in range(_MOST_REFERENCES):
            offered = has_gene & lacking & can_help[:, None]
            if not offered.any():
                break
            reference = int(offered.sum(1).argmax())
            genes, pairs = (
                np.flatnonzero(offered[reference]),
                position[[panel, reference]][:, own & has_gene[reference]],
            )
            prediction = predict_from_reference(
                as_panel(panel), as_reference(reference), pairs, position[reference, genes], seed, device
            )
            gaps.append(_Gap(cells[panel], genes, prediction))
            lacking[genes] = False
    return JoinedExpression(expression, gaps) if gaps else expression


def _missing_by_batch(block: sparse.csc_array, cells: slice, batch: np.ndarray, n_batches: int) -> np.ndarray:
    return batch_sums(unmeasured(block), batch[cells], n_batches)
