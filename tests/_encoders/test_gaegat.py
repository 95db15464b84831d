"""Each stage against a naive version of its equations."""

import numpy as np
import pytest
import torch
from anndata import AnnData
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import scimpeller as si
from scimpeller._encoders.gaegat.attention import DotAttention
from scimpeller._encoders.gaegat.autoencoder import Autoencoder, reconstruction_loss, state_weights
from scimpeller._encoders.gaegat.cluster_autoencoders import reconstruct_by_cluster
from scimpeller._encoders.gaegat.clusters import cluster_count, k_means
from scimpeller._encoders.gaegat.genes import top_genes
from scimpeller._encoders.gaegat.graph_autoencoder import GraphAutoencoder, GraphEncoder, edge_index
from scimpeller._encoders.gaegat.imputation import cell_weights, imputation_loss
from scimpeller._encoders.gaegat.network import MoleculeAutoencoder
from scimpeller._encoders.gaegat.rounds import blend_graphs, graph_change
from scimpeller._encoders.gaegat.settings import Gaegat
from scimpeller._features.feature_map import View
from scimpeller._graphs.adjacency import unweighted

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def communities(n_groups, size, seed=0):
    labels = np.repeat(np.arange(n_groups), size)
    edges = (labels[:, None] == labels) & (np.random.default_rng(seed).random((len(labels),) * 2) < 0.4)
    return unweighted(sparse.csr_array(edges | edges.T)), labels


def test_genes_are_chosen_by_standard_deviation():
    values = np.log1p(np.random.default_rng(0).poisson(np.arange(1, 31) / 10, (200, 30)))
    assert set(top_genes(sparse.csc_array(values), np.arange(30), 8)) == set(np.argsort(-values.std(0))[:8])


def test_ltmg_recovers_censored_mixtures():
    rng, n_cells = np.random.default_rng(0), 20_000
    truths = [([1], [1.5], [1]), ([0.6, 0.4], [1.2, 5], [0.7, 0.6]), ([0.3, 0.4, 0.3], [1.4, 4, 7], [0.6, 0.5, 0.7])]
    columns = []
    for weights, means, sds in truths:
        component = rng.choice(len(weights), n_cells, p=weights)
        columns.append(rng.normal(np.take(means, component), np.take(sds, component)))
    values = np.where(np.transpose(columns) < 1, 0, np.transpose(columns))
    adata = AnnData(values, uns={"log1p": {"base": None}})
    si.pp.ltmg(adata)
    assert adata.var["ltmg_n_states"].tolist() == [1, 2, 3]
    for gene, truth in enumerate(truths):
        found = [adata.varm[f"ltmg_{name}"][gene, : gene + 1] for name in ("weights", "means", "sds")]
        np.testing.assert_allclose(found, truth, atol=0.08)
        naive = (found[0] * stats.norm.pdf(values[:, [gene]], found[1], found[2])).argmax(1) + 1
        assert np.mean(adata.layers["ltmg"][:, gene].toarray().ravel() == naive * (values[:, gene] > 0)) > 0.9999


def test_feature_autoencoder_and_its_regulariser():
    values, states = torch.rand(7, 20), torch.randint(3, (7, 20))
    model = Autoencoder(values.mean(0))
    squares = (values - model(values)) ** 2
    assert (model.encoder[0].out_features, model.encode(values).shape[1]) == (512, 128)
    loss = reconstruction_loss(model(values), values, state_weights(states, 0.9))
    torch.testing.assert_close(loss, 0.1 * squares.sum() + 0.9 * (squares * states).sum())


def test_attention_is_equations_6_and_7():
    graph, features, layer = communities(2, 10)[0], torch.randn(20, 6), DotAttention(6, 4, n_heads=3)
    heads = [features @ weight.T for weight in layer.project.weight.view(3, 4, 6)]
    absent = torch.from_numpy(graph.toarray() == 0)
    attention = [(head @ head.T).masked_fill(absent, -torch.inf).softmax(1) for head in heads]
    edges = edge_index(graph, CPU)
    torch.testing.assert_close(layer(features, edges), sum(a @ head for a, head in zip(attention, heads)) / 3)
    torch.testing.assert_close(layer.attention(features, edges), (sum(attention) / 3)[~absent])


def test_no_heads_is_equation_5():
    graph, features, encoder = communities(2, 10)[0], torch.randn(20, 6), GraphEncoder(6, n_heads=0)
    root = graph.sum(1) ** -0.5
    norm = torch.from_numpy(root[:, None] * graph.toarray() * root)
    naive = norm @ (norm @ features @ encoder.first.lin.weight.T).relu() @ encoder.second.lin.weight.T
    assert naive.shape == (20, 16)
    torch.testing.assert_close(encoder(features, edge_index(graph, CPU)), naive)


def test_sampled_loss_is_equation_9_with_edges_and_other_pairs_weighted_alike():
    """Equation 9 weights the two by their numbers. The sampled pairs include the few that are edges."""
    graph, rng, model = communities(40, 10)[0], np.random.default_rng(0), GraphAutoencoder(8, 3, CPU)
    embedding, edges = torch.randn(400, 16) / 4, edge_index(graph, CPU)
    is_edge = torch.from_numpy(graph.toarray())
    equation_9 = torch.nn.functional.binary_cross_entropy(
        (embedding @ embedding.T).sigmoid(), is_edge, reduction="none"
    )
    balanced = equation_9[is_edge == 1].mean() + equation_9[is_edge == 0].mean()
    found = np.mean([model.loss(embedding, edges, rng).item() for _ in range(100)])
    assert found == pytest.approx(balanced.item(), rel=0.01)


def test_the_decoder_learns_the_graph():
    (graph, labels), rng, model = communities(4, 25), np.random.default_rng(0), GraphAutoencoder(8, 3, CPU)
    learned = model.fit(torch.randn(100, 8) / 3 + torch.eye(8)[labels], graph, 60, rng)
    assert roc_auc_score(graph.toarray().ravel(), (learned @ learned.T).ravel()) > 0.85


def test_clusters():
    graph, labels = communities(5, 30)
    assert cluster_count(graph, 0) == 4
    assert (
        adjusted_rand_score(
            labels, k_means(np.eye(5)[labels] + np.random.default_rng(0).normal(0, 0.05, (150, 5)), 5, 0)
        )
        == 1
    )


def test_each_cluster_has_its_own_autoencoder_however_tiny():
    values, labels = torch.rand(41, 12) + 1, np.repeat([0, 1, 2], [30, 10, 1])
    start, changed = Autoencoder(values.mean(0)), values.clone()
    changed[:30] += 3
    first, second = (
        reconstruct_by_cluster(start, x.numpy(), labels, np.random.default_rng(0)) for x in (values, changed)
    )
    torch.testing.assert_close(first[30:], second[30:])
    for cluster in range(3):
        own = labels == cluster
        assert (torch.from_numpy(first) - values)[own].square().sum() < (start(values) - values)[own].square().sum()


def test_iteration_is_equation_10():
    first, current = communities(2, 12)[0], communities(2, 12, seed=1)[0]
    naive = sum(0.5 * graph.toarray() / graph.toarray().sum(1, keepdims=True) for graph in (first, current))
    np.testing.assert_allclose(blend_graphs(first, current).toarray(), naive, rtol=1e-6)
    assert (graph_change(first, first), graph_change(first, 0 * first)) == (0, 1)


def test_imputation_loss_is_equation_14():
    (graph, labels), settings = communities(2, 6), Gaegat(beta=0.01)
    values, states = torch.rand(12, 9), torch.randint(3, (12, 9))
    model = Autoencoder(values.mean(0))
    squares, same = (values - model(values)) ** 2, torch.from_numpy(labels[:, None] == labels).float()
    naive = 0.1 * squares.sum() + 0.9 * (squares * states).sum() + 0.01 * sum(p.abs().sum() for p in model.parameters())
    naive += 0.3 * (torch.from_numpy(graph.toarray()) @ squares).sum() + 0.1 * (same @ squares).sum()
    by_cell = torch.from_numpy(cell_weights(graph, labels, settings))
    torch.testing.assert_close(imputation_loss(model, values, state_weights(states, 0.9), by_cell, 0.01), naive)


@pytest.mark.parametrize(("objective", "n_cells"), [("molecules", 500), ("published", 500), ("published", 4500)])
def test_whole_method(objective, n_cells):
    adata = si.datasets.cells(n_cells=n_cells, n_genes=150)
    si.tl.impute_gaegat(adata, objective=objective, n_top_genes=100, n_clusters=5, max_rounds=3, max_steps=200)
    assert adjusted_rand_score(adata.obs["cell_type"], adata.obs["imputed_cluster"]) > 0.6
    np.testing.assert_allclose(adata.obsp["imputed_attention"].sum(1), 1, atol=1e-4)
    assert adata.obsm["X_imputed_graph"].shape == (n_cells, 16)
    rounds = adata.uns["imputed"]["rounds"]
    settled = (rounds["ari"] > 0.99) | (rounds["graph_change"] < 0.01)
    assert not settled[:-1].any()
    assert settled[-1] or len(settled) == 3
    assert (adata.layers["imputed"].std(0) > 0).all()


def test_the_number_of_clusters_is_that_of_the_types():
    rng = np.random.default_rng(0)
    kind = rng.choice(5, 1500, p=[0.5, 0.25, 0.15, 0.07, 0.03])
    adata = AnnData(rng.poisson(rng.lognormal(0, 0.6, (5, 300))[kind] * rng.lognormal(0, 0.3, (1500, 1))))
    si.tl.impute_gaegat(adata)
    assert adjusted_rand_score(kind, adata.obs["imputed_cluster"]) > 0.99


@pytest.mark.parametrize("n_causes", [0, 4])
def test_cells_without_groups_are_one_cluster(n_causes):
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(size=(1500, n_causes)) @ rng.normal(0, 0.2, (n_causes, 300)))
    adata = AnnData(rng.poisson(rates * rng.lognormal(0, 0.3, (1500, 1))))
    si.tl.impute_gaegat(adata)
    assert adata.obs["imputed_cluster"].nunique() == 1


def test_messages_are_weighted_by_equations_6_and_7():
    network, features = MoleculeAutoencoder(5, 16, 3, with_messages=True), torch.randn(24, 5)
    graph = communities(2, 12)[0]
    heads = network.heads(features).view(24, 3, -1).detach()
    scores = torch.einsum("ikw,jkw->ikj", heads, heads).masked_fill(
        torch.tensor(graph.toarray() == 0)[:, None], -np.inf
    )
    found = network.attention(View(features.numpy(), graph, None))
    np.testing.assert_allclose(found.toarray(), scores.softmax(2).mean(1), atol=1e-5)


@pytest.mark.parametrize(
    "setting", [{"n_top_genes": 40}, {"n_neighbors": 5}, {"n_heads": 0}, {"graph_autoencoder": False}, {"width": 32}]
)
def test_each_setting_changes_the_layer(tissue, setting):
    usual, changed = (si.tl.impute_gaegat(tissue, max_steps=20, copy=True, **chosen) for chosen in ({}, setting))
    assert not np.allclose(usual.layers["imputed"], changed.layers["imputed"], rtol=0.01)


@pytest.mark.parametrize(
    "setting", [{"beta": 0.1}, {"n_heads": 2, "graph_autoencoder": False}, {"width": 32, "objective": "published"}]
)
def test_a_setting_without_an_effect_is_refused(tissue, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        si.tl.impute_gaegat(tissue, **setting)
