"""What fitting leaves: frozen, plain arrays."""

from dataclasses import dataclass

import numpy as np

from scimpeller._encoders.fit import FittedEncoder
from scimpeller._features.feature_map import FeatureMap
from scimpeller._gene_model.model import GeneModel
from scimpeller._pipeline.methods import Settings


@dataclass(frozen=True)
class FittedModel:
    settings: Settings
    feature_map: FeatureMap
    encoder: FittedEncoder
    genes: GeneModel
    held_out_genes: GeneModel  # before it took in the molecules set aside, which is what those can score
    profile: np.ndarray  # each gene's share of the depth in training
