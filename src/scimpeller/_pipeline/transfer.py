"""Carrying a fitted model over to other data, whose genes differ."""

from dataclasses import replace

import numpy as np

from scimpeller._pipeline.model import FittedModel

# With fewer of the model's input genes or molecules, its features no longer mean what it learned.
MIN_COVERAGE = 0.7


def check_coverage(model: FittedModel, listed: np.ndarray) -> None:
    """`listed` tells which of the model's genes the data has."""
    inputs, molecules = listed[model.feature_map.basis.genes].mean(), model.profile[listed].sum() / model.profile.sum()
    if min(inputs, molecules) < MIN_COVERAGE:
        raise ValueError(
            f"The data has {inputs:.0%} of the model's input genes, and genes for {molecules:.0%} of its "
            f"molecules; both must be at least {MIN_COVERAGE:.0%}. Check that the names are of one kind (symbols or "
            "ids), or fit a model on the genes that both share."
        )


def transfer(model: FittedModel, position: np.ndarray, listed: np.ndarray, n_genes: int) -> FittedModel:
    """`model` for data of `n_genes` genes, in which its gene j stands at `position[j]`, or nowhere if that is -1.

    A gene that is `listed` in the data, and stands nowhere, is silent there.
    """
    basis, present = model.feature_map.basis, position >= 0
    found, source = present[basis.genes], np.flatnonzero(present)
    # Each component is scaled up by the weight that it lost.
    power = np.square(basis.loadings * basis.baseline.mean(0).clip(0)[:, None] ** 0.5) + 1e-20
    loadings = basis.loadings[found] * (power.sum(0) / power[listed[basis.genes]].sum(0))
    coverage = model.profile[listed].sum() / model.profile.sum()
    basis = replace(
        basis,
        genes=position[basis.genes[found]],
        loadings=loadings,
        baseline=basis.baseline[:, found],
        typical_depth=basis.typical_depth * coverage,
    )
    genes, profile = model.genes.moved(source, position[source], n_genes), np.zeros(n_genes)
    profile[position[source]] = model.profile[source]
    feature_map = replace(model.feature_map, basis=basis)
    return replace(model, feature_map=feature_map, genes=genes, held_out_genes=genes, profile=profile)
