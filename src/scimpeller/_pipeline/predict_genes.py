"""Predicting a panel's missing genes from a reference. The steps are numbered as in docs/methods.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from scimpeller._pipeline.imputed import Imputed
from scimpeller._reference.model import PredictedGenes, ReferenceModel, fit_reference_model
from scimpeller._runtime.workers import each, spans

_GENES_AT_ONCE = 256


@dataclass(frozen=True)
class Prediction:
    """A panel's cells with some of a reference's genes."""

    model: ReferenceModel
    genes: PredictedGenes
    shared: np.ndarray  # the panel's genes that the model uses and was checked on
    others: np.ndarray  # those that it uses besides
    sample: np.ndarray  # the panel's cells that it was checked on
    total: np.ndarray  # each cell's value of the whole panel, before any log or root

    def of_genes(self, genes: np.ndarray) -> np.ndarray:
        """Cells x `genes`, which are positions among the predicted ones."""
        coefficients, level = self.genes.coefficients[:, genes], self.genes.level[genes]
        values = self.model.blend.shares(self.model.panel, coefficients, level)
        values *= self.total[:, None]
        return values


def predict_from_reference(
    panel: Imputed, reference: Imputed, pairs: np.ndarray, genes: np.ndarray, seed: int, device: Any
) -> Prediction:
    """From both sides, each imputed alone (1). `pairs` is 2 x shared genes: their positions in each."""
    chosen, others = panel.most_telling(pairs[0])
    shared, theirs = pairs[:, chosen]
    sample = panel.sample(seed)
    turns = panel.left_out(shared, others, sample, seed, device)
    # 2. align, 3. predict, 4. check and blend
    model = fit_reference_model(panel.as_panel(shared, others), sample, reference.as_reference(theirs), turns)
    parts = [genes[span] for span in spans(len(genes), _GENES_AT_ONCE)] or [genes]
    fitted = PredictedGenes.joined(each(lambda part: model.fit_genes(reference.as_reference(part)), parts))
    return Prediction(model, fitted, shared, others, sample, (panel.data.total * panel.data.step).astype(np.float32))
