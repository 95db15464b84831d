import re

import numpy as np
import pytest
import torch
from helpers import dense, divergence
from scipy import sparse

import scimpeller as si
from scimpeller._encoders.adam import Adam
from scimpeller._encoders.impeller.operator import PathOperator
from scimpeller._encoders.impeller.settings import OPERATORS, Impeller
from scimpeller._encoders.objectives import Multinomial, NonZeroSquares
from scimpeller._features.feature_map import View
from scimpeller._graphs.adjacency import unweighted
from scimpeller._graphs.walks import walker


@pytest.mark.parametrize(("variant", "n_parameters"), list(zip(OPERATORS, [4, 4 * 3, 4 * 5, 4 * 3 * 5])))
def test_operator_is_equations_4_and_5(variant, n_parameters):
    operator, features = PathOperator(variant, path_length=4, n_layers=3, n_channels=5), torch.randn(10, 5)
    torch.nn.init.normal_(operator.weight)
    walks = walker(unweighted(sparse.csr_array(np.ones((10, 10)))))(np.repeat(np.arange(10), 6), 4, 0).reshape(4, 10, 6)
    weights = operator.weight.expand(3, 4, 1, 5)[2, :, 0]
    naive = [
        sum(weights[i] * features[walks[i, cell, t]] for i in range(4) for t in range(6)) / 6 for cell in range(10)
    ]
    assert operator.weight.numel() == n_parameters
    torch.testing.assert_close(
        operator(features, features[walks[1:]].mean(2).transpose(0, 1), layer=2), torch.stack(naive)
    )


def test_sampled_walks_are_fresh_and_average_to_the_exact_network():
    rng = np.random.default_rng(0)
    graphs = [unweighted(sparse.csr_array(rng.random((40, 40)) < 0.1)) for _ in range(2)]
    view, network = View(rng.normal(size=(40, 6)).astype(np.float32), *graphs), Impeller(n_paths=3000).network(6, True)
    batches = network.trainer([view])
    first, second = (batches(torch.arange(40), seed)(slice(0, 40)) for seed in (0, 5))
    assert not torch.equal(first, second)
    np.testing.assert_allclose(first.detach(), network.embed(view), atol=0.02)


@pytest.mark.parametrize("objective", [Multinomial, NonZeroSquares])
def test_gradients_match_autograd(objective):
    objective, output = objective(3, np.zeros(8)), torch.randn(5, 8, requires_grad=True)
    target = torch.poisson(torch.ones(5, 8))
    objective.loss(output, target).sum().backward()
    torch.testing.assert_close(objective.gradient(output.detach(), target), output.grad)


def test_adam_matches_torch():
    ours, theirs, inputs = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3), torch.randn(9, 4)
    theirs.load_state_dict(ours.state_dict())
    optimiser = Adam(ours.parameters())
    reference = torch.optim.AdamW(theirs.parameters(), lr=0.01, betas=(0.9, 0.99), weight_decay=0.1)
    for _ in range(20):
        for model in (ours, theirs):
            model(inputs).square().sum().backward()
        optimiser.step(0.01, 0.1)
        reference.step()
        reference.zero_grad()
        optimiser.gradient.zero_()
    torch.testing.assert_close(ours.weight, theirs.weight, atol=1e-5, rtol=0)


def test_path_operators_learn_which_graph_matters():
    """In smooth, shallow tissue the neighbours are worth more than the cell; with shuffled positions, nothing."""
    rng = np.random.default_rng(0)
    adata = si.datasets.tissue(n_cells=1600, n_genes=60)
    waves = np.sin(adata.obsm["spatial"] @ rng.normal(0, 0.015, (2, 3))) @ rng.normal(0, 0.6, (3, 60))
    adata.X = rng.poisson(0.5 * np.exp(waves))

    def weight_of_neighbours():
        weights = si.tl.fit(adata, graphs="spatial", operator="global", n_layers=1)._fit.encoder.weights
        operator = np.abs(weights["operators.0.weight"].ravel())
        return operator[1:].sum() / operator.sum()

    in_place = weight_of_neighbours()
    adata.obsm["spatial"] = rng.permutation(adata.obsm["spatial"])
    assert in_place > 0.75 > weight_of_neighbours()  # all four steps start equal


@pytest.mark.parametrize(
    "settings",
    [
        *({"operator": operator} for operator in OPERATORS[:3]),
        {"graphs": "spatial"},
        {"graphs": "gene", "n_layers": 1},
        {"p": (2, 1), "q": 0.5, "path_length": (6, 2), "n_paths": 3, "n_layers": 3, "width": 16},
    ],
    ids=str,
)
def test_every_variant_beats_the_counts(tissue, settings):
    si.tl.impute_impeller(tissue, **settings)
    assert divergence(tissue.layers["truth"], tissue.layers["imputed"]) < 0.3 * divergence(
        tissue.layers["truth"], tissue.X
    )


def test_published_objective_has_the_papers_settings_and_beats_gene_means():
    tissue = si.datasets.tissue(n_cells=1000, n_genes=400, depth=1000)

    def gene_means(adata):
        values = dense(adata.X)
        return np.tile(values.sum(0) / np.maximum((values > 0).sum(0), 1), (len(values), 1))

    table = si.tl.evaluate(tissue, methods=["impeller", gene_means], protocol="entries")
    rmse = table.query("metric == 'rmse'").set_index("method")["value"]
    assert rmse["impeller"] < 0.85 * rmse["gene_means"]
    params = si.tl.impute(tissue, objective="published", max_steps=5, copy=True).uns["imputed"]["params"]
    assert (params["path_length"], params["n_paths"], params["n_layers"], params["width"]) == ([8, 8], [8, 8], 4, 64)


def test_training_stops_early_when_held_out_loss_rises():
    adata = si.datasets.tissue(n_cells=100, n_genes=300, depth=100)
    si.tl.impute_impeller(adata, max_steps=1500)
    assert adata.uns["imputed"]["loss"]["step"][-1] < 1500


@pytest.mark.parametrize("progress", [True, False])
def test_progress_bar(tissue, capsys, progress):
    si.tl.impute(tissue, progress=progress, max_steps=10)
    shown = capsys.readouterr().err
    assert all((name in shown) == progress for name in ("Reading", "Training", "Fitting genes", "Scoring", "Writing"))
    percentages = [int(number) for number in re.findall(r"(\d+)%\|", shown)]
    assert percentages == sorted(percentages)
