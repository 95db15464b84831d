"""Training an encoder to predict each fold's molecules from the other folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from scimpeller._encoders.network import Encoder, Network, Weights, load_weights, weights_of
from scimpeller._encoders.objectives import Multinomial
from scimpeller._encoders.training import BATCH_SIZE, TrainingSet, train
from scimpeller._encoders.vetting import Embedding, whitening
from scimpeller._features.feature_map import View
from scimpeller._features.folds import Folds
from scimpeller._features.training_data import TrainingData
from scimpeller._matrix.split import N_FOLDS
from scimpeller._runtime.workers import in_rows, run

# The network predicts at most so many genes one by one.
_DECODED_GENES = 500
# A gene is clearly explained if its chi-square lies this many standard deviations above chance.
_CLEARLY = 5
# The fewest and the most epochs, and steps. More components above noise means more to learn.
_EPOCHS = (3, 9)
_STEPS = (200, 700)


@dataclass(frozen=True)
class FittedEncoder:
    """A trained network, and the affine map from its output to the vetted directions."""

    weights: Weights
    mean: np.ndarray
    matrix: np.ndarray  # outputs x directions
    noise: np.ndarray  # each direction's sampling variance in a cell of typical depth

    @classmethod
    def of(cls, network: Network, embedding: Embedding, depth: np.ndarray) -> "FittedEncoder":
        # The folds' views each leave one fold out, so their variance gives a jackknife.
        jackknife = embedding.values[:-1].var(0) * (N_FOLDS - 1)
        noise = np.average(jackknife, axis=0, weights=depth).astype(np.float32)
        return cls(weights_of(network), embedding.mean, embedding.matrix, noise)

    def network(self, settings: Encoder, view: View, device: Any) -> Network:
        network = settings.network(view.features.shape[1], view.spatial_graph is not None)
        load_weights(network, self.weights)
        return network.to(device)

    def embed(self, settings: Encoder, view: View, device: Any) -> np.ndarray:
        """Cells x directions."""
        hidden = self.network(settings, view, device).embed(view)
        return in_rows(lambda rows: (hidden[rows] - self.mean) @ self.matrix, len(hidden))


def train_encoder(
    settings: Encoder,
    training: TrainingData,
    common: np.ndarray,
    device: Any,
    rng: np.random.Generator,
) -> tuple[Network, dict[str, np.ndarray]]:
    """The network, and its held-out loss at each check."""
    parts, (*fold_views, whole_view) = training.parts, training.views
    network = settings.network(whole_view.features.shape[1], whole_view.spatial_graph is not None).to(device)
    pooling = _decoder_genes(parts, common, np.stack([view.features for view in fold_views]))
    targets = sparse.vstack(run(lambda fold: (fold @ pooling).tocsr(), parts.folds.counts), format="csr")
    total = targets.sum(0, dtype=float) + 0.5
    objective = Multinomial(network.n_outputs, np.log(total / total.sum())).to(device)
    examples = TrainingSet(fold_views, targets, whole_view, (parts.stop @ pooling).tocsr())
    n_epochs = np.clip(training.feature_map.basis.n_own / 2, *_EPOCHS)
    n_steps = settings.max_steps or int(np.clip(n_epochs * targets.shape[0] / BATCH_SIZE, *_STEPS))
    return network, train(network, objective, examples, n_steps, settings.learning_rate, rng)


def _decoder_genes(parts: Folds, common: np.ndarray, features: np.ndarray) -> sparse.csc_array:
    """Genes x outputs: the most informative genes have an output each, and the other common ones share the last.

    `features` is folds x cells x features. Those of all folds together would explain each gene by its own noise.
    """
    mean, matrix = whitening(features, parts.folds.depth)
    n_features = features.shape[2]
    total = np.maximum(parts.train.sum(0), 1)
    explained = np.square(parts.folds.sums((features - mean) @ matrix)).sum(1) / total
    # What the features explain, in nats: the chi-square overstates it for a marker of few cells.
    information = total * np.log1p(np.maximum(explained - n_features, 0) / total)
    genes = np.flatnonzero(common)
    rank = np.argsort(np.argsort(-information[genes], kind="stable"))
    # A gene that the features do not clearly explain is left out, or the network would learn its noise by heart.
    n_clear = (explained[genes] > n_features + _CLEARLY * np.sqrt(2 * n_features)).sum()
    column = np.minimum(rank, np.clip(n_clear, 1, _DECODED_GENES)).astype(np.int32)
    return sparse.csc_array(
        (np.ones(len(genes), np.float32), (genes.astype(np.int32), column)), shape=(len(common), column.max() + 1)
    )
