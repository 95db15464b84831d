"""What each protocol gives a method, and how it scores the answer."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scimpeller._anndata import keys
from scimpeller._anndata.reading import Reading
from scimpeller._anndata.space import read_coordinates
from scimpeller._evaluation import decoys
from scimpeller._evaluation.entries import HiddenEntries
from scimpeller._evaluation.molecules import HeldOutMolecules, scorable_genes
from scimpeller._features.components import principal_components
from scimpeller._features.gene_graph import GeneGraph
from scimpeller._features.log_counts import log_scaled, log_values
from scimpeller._matrix.operations import measured

Scorer = Callable[[np.ndarray, np.ndarray | None], dict[str, float]]


class Tasks:
    """For each protocol: the object that a method is given, and the function that scores its answer."""

    def __init__(self, adata: AnnData, reading: Reading, labels: np.ndarray | None, share: float, seed: int) -> None:
        self.data, self.values, self.groups, self.share, self.seed = reading.data, reading.values, labels, share, seed
        common = np.flatnonzero(self.data.common)
        self.counts = measured(self.data.counts.rows(np.arange(self.data.n_cells)))[:, common]
        self.names = self.values.source.var.index[self.values.genes[common]]
        columns = list(dict.fromkeys(key for key in (reading.library_key, reading.batch_key) if key))
        self.obs, self.obsm = adata.obs[columns].iloc[self.values.cells], {}
        if reading.spatial_key is not None:
            self.obsm = {keys.SPATIAL: read_coordinates(adata, reading.spatial_key)[self.values.cells]}

    def _object(self, matrix: sparse.sparray, names: Any, **uns: Any) -> AnnData:
        var = pd.DataFrame(index=pd.Index(names).astype(str))
        return AnnData(sparse.csr_matrix(matrix), obs=self.obs.copy(), var=var, obsm=self.obsm, uns=uns)

    def molecules(self, rng: np.random.Generator) -> tuple[AnnData, Scorer]:
        from scimpeller._evaluation.labels import rough_groups

        if not self.data.has_counts:
            raise ValueError(
                f"The input holds {self.values.scale.describe()}, so no molecules. Use protocol='entries'."
            )
        if self.groups is None:
            self.groups = rough_groups(
                principal_components(replace(self.data, spatial_graph=None), GeneGraph(), self.seed)
            )
        genes = scorable_genes(self.counts)
        if len(genes) < 3:
            raise ValueError("Fewer than 3 genes are detected in 10 cells, which is too few to evaluate on.")
        split, groups = HeldOutMolecules.draw(self.counts[:, genes], self.share, rng), self.groups
        names = [*self.names[genes], *(f"decoy-{number}" for number in range(split.shown.shape[1] - len(genes)))]

        def score(answer: np.ndarray, embedding: np.ndarray | None) -> dict[str, float]:
            real, fake = split.shares(answer)
            figures = split.bits(real) | {"false_markers": decoys.false_markers(fake, groups)}
            figures["false_pairs"] = decoys.false_pairs(fake, self.data.batch)
            if self.data.spatial_graph is not None:
                figures["false_patterns"] = decoys.false_patterns(fake, self.data.batch, self.data.spatial_graph)
            return figures

        return self._object(split.shown, names), score

    def entries(self, rng: np.random.Generator) -> tuple[AnnData, Scorer]:
        split = HiddenEntries.draw(log_values(self.counts, self.data.log_factor), self.share, rng)
        return self._object(split.shown, self.names, log1p={"base": None}), lambda answer, _: split.errors(answer)

    def labels(self, rng: np.random.Generator) -> tuple[AnnData, Scorer]:
        from scimpeller._evaluation.labels import label_scores

        def score(answer: np.ndarray, embedding: np.ndarray | None) -> dict[str, float]:
            if embedding is None:
                linear = sparse.csc_array(np.maximum(answer, 0))
                embedding = log_scaled(linear, linear.sum(1), 1e4).toarray()
            return label_scores(embedding, np.asarray(self.groups), self.seed)

        return self._object(self.counts, self.names), score
