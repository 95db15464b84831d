"""What fitting leaves: frozen, plain arrays."""

from dataclasses import dataclass, replace

import numpy as np

from scimpeller._encoders.fit import FittedEncoder
from scimpeller._features.feature_map import FeatureMap
from scimpeller._gene_model.model import GeneModel
from scimpeller._pipeline.methods import Settings

_SMOOTHING_STEPS = 3


@dataclass(frozen=True)
class FittedModel:
    settings: Settings
    feature_map: FeatureMap
    encoder: FittedEncoder
    genes: GeneModel
    held_out_genes: GeneModel  # before it took in the molecules set aside, which is what those can score
    profile: np.ndarray  # each gene's share of the depth in training
    smoothing_steps: int = 0  # over the gene graph, of the embedding

    def smoothed(self) -> "FittedModel":
        """The model of what cells of one state share: like cells' mean embedding, and no refinement by any counts."""
        genes, held_out = self.genes.unrefined(), self.held_out_genes.unrefined()
        return replace(self, genes=genes, held_out_genes=held_out, smoothing_steps=_SMOOTHING_STEPS)
