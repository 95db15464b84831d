"""The GPU path against the CPU's: on a simulated GPU, and on a real one where there is one."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from helpers import check_second_order, divergence, random_graph
from simulated_gpu import GPU, SimulatedGPU

import scimpeller as si
from scimpeller._encoders import training
from scimpeller._encoders.adam import Adam
from scimpeller._encoders.gaegat.autoencoder import Autoencoder, descend
from scimpeller._graphs.device_paths import DevicePaths
from scimpeller._graphs.paths import Paths
from scimpeller._runtime.devices import CPU, fetch, put, torch_session

RUNS = {
    "impeller": {"max_steps": 12},
    "impeller as published": {"max_steps": 6, "objective": "published"},
    "gaegat": {"method": "gaegat", "max_steps": 12, "max_rounds": 2},
    "gaegat without heads": {
        "method": "gaegat",
        "n_heads": 0,
        "max_steps": 6,
        "max_rounds": 1,
        "objective": "published",
    },
    "gaegat as published": {"method": "gaegat", "max_steps": 6, "max_rounds": 1, "objective": "published"},
}


@pytest.fixture(params=["simulated", "real"])
def gpu(request):
    if request.param == "real" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return SimulatedGPU() if request.param == "simulated" else nullcontext()


def impute_on(gpu, adata, **options):
    with gpu:
        return si.tl.impute(adata, device="cuda", n_jobs=1, copy=True, **options)


def gap(first, second, layer="imputed"):
    return np.abs(first.layers[layer] - second.layers[layer]).sum() / second.layers[layer].sum()


def test_the_simulation_keeps_a_gpus_rules():
    with SimulatedGPU(memory=100):
        there = put(np.ones(20, np.float32), GPU)
        with pytest.raises(RuntimeError, match="both"):
            there + torch.ones(20)
        with pytest.raises(TypeError):
            there.numpy()
        with pytest.raises(torch.cuda.OutOfMemoryError):
            there + 1
        del there
        assert fetch(torch.ones(20, device=GPU)).sum() == 20


def test_uniform_walks_are_those_of_the_cpu(gpu):
    graph, starts = random_graph(50, 0.2), np.arange(5000) % 50
    with gpu:
        paths = DevicePaths(graph, 1, 1, GPU)
        paths.batch.size = 999
        walks = fetch(paths.walks(starts, 6, 2**61 + 7))
    np.testing.assert_array_equal(walks, Paths(graph).walks(starts, 6, 2**61 + 7))


@pytest.mark.parametrize(("p", "q"), [(0.25, 3), (4, 0.3)])
def test_biased_walks_have_node2vecs_frequencies(gpu, p, q):
    graph = random_graph(20, 0.3)
    with gpu:
        walks = fetch(DevicePaths(graph, p, q, GPU).walks(np.arange(200_000) % 19, 4, 0))
    check_second_order(graph, walks, p, q)


@pytest.mark.parametrize("options", RUNS.values(), ids=RUNS)
def test_a_run_agrees_with_the_cpu_and_with_itself(gpu, tissue, options):
    expected, found = si.tl.impute(tissue, device="cpu", copy=True, **options), impute_on(gpu, tissue, **options)
    assert found.uns["imputed"]["params"]["device"] == "cuda:0"
    assert gap(found, expected) < 0.02
    assert gap(found, impute_on(gpu, tissue, **options)) == 0


def test_biased_walks_train_as_well(gpu, tissue):
    options = {"p": 2, "q": 0.5, "max_steps": 60}
    runs = impute_on(gpu, tissue, **options), si.tl.impute(tissue, device="cpu", copy=True, **options)
    found, expected = (divergence(tissue.layers["truth"], run.layers["imputed"]) for run in runs)
    assert found == pytest.approx(expected, rel=0.05)


@pytest.fixture(scope="module")
def gappy():
    """Two sections with unmeasured entries, and a model of them."""
    adata = si.datasets.tissue(n_cells=1500, n_genes=90, n_sections=2)
    adata.X = adata.X.toarray()
    adata.X[:750, 70:80] = np.nan
    options = {"library_key": "section"}
    options |= {"model": si.tl.fit(adata, device="cpu", **options), "uncertainty": True}
    return adata, options, si.tl.impute(adata, device="cpu", copy=True, **options)


def test_prediction_agrees_with_the_cpu(gpu, gappy):
    adata, options, expected = gappy
    found = impute_on(gpu, adata, **options)
    assert gap(found, expected) < 1e-4
    assert gap(found, expected, "imputed_sd") < 1e-2


def test_prediction_in_little_memory(gappy):
    adata, options, expected = gappy
    roomy, tight = SimulatedGPU(), SimulatedGPU(1_500_000)
    impute_on(roomy, adata, **options)
    assert gap(impute_on(tight, adata, **options), expected) < 1e-4
    assert tight.calls["exp_"] > 2 * roomy.calls["exp_"] > 0


def test_a_lazy_layer_outlasts_the_devices_memory(gappy):
    adata, options, expected = gappy
    layer = impute_on(gpu := SimulatedGPU(), adata, lazy=True, **options).layers["imputed"]
    gpu.memory = 0
    with gpu:
        np.testing.assert_allclose(layer.compute(scheduler="sync"), expected.layers["imputed"], rtol=1e-2, atol=1e-4)
    assert gpu.n_refusals


def test_impeller_trains_in_little_memory():
    adata, roomy = si.datasets.tissue(n_cells=300, n_genes=1500), SimulatedGPU()
    expected = impute_on(roomy, adata, **RUNS["impeller as published"])
    found = impute_on(tight := SimulatedGPU(0.8 * roomy.peak), adata, **RUNS["impeller as published"])
    assert tight.calls["backward"] > roomy.calls["backward"]
    assert gap(found, expected) < 0.02


def test_an_autoencoder_trains_in_little_memory():
    def losses(spare_memory):
        with SimulatedGPU() as gpu, torch_session(0):
            values = put(torch.rand(200, 50), GPU)
            model = Autoencoder(values.mean(0)).to(GPU)
            optimiser, rng = Adam(model.parameters()), np.random.default_rng(0)
            gpu.memory = sum(gpu.held.values()) + spare_memory
            steps = descend(
                optimiser, lambda rows: (model(values[rows]) - values[rows]).square().sum(), 200, 5, 1e-3, rng
            )
            return list(map(float, steps)), gpu.n_refusals

    (expected, _), (found, n_refusals) = losses(1e9), losses(200_000)
    assert n_refusals
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_the_cpu_takes_over_when_nothing_fits(tissue, imputed, caplog):
    found = impute_on(SimulatedGPU(10_000), tissue)
    assert "CPU takes over" in caplog.text
    assert found.uns["imputed"]["params"]["device"] == str(CPU)
    assert gap(found, imputed) == 0


class FaultyGPU(SimulatedGPU):
    def __init__(self, operation, fault):
        super().__init__()
        self.operation, self.fault = operation, fault

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return self.fault(result) if function.__name__ == self.operation and self.holds(result) else result


def crash(result):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


@pytest.mark.parametrize(("operation", "fault"), [("matmul", lambda x: x.mul_(1.5)), ("linear", crash)])
def test_the_cpu_takes_over_from_a_faulty_device(tissue, imputed, caplog, operation, fault):
    found = impute_on(FaultyGPU(operation, fault), tissue)
    assert "CPU takes over" in caplog.text
    assert gap(found, imputed) == 0


def test_a_device_that_fails_in_prediction_gives_way(gappy):
    adata, options, expected = gappy
    assert gap(impute_on(FaultyGPU("exp_", crash), adata, **options), expected) < 1e-4


@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu"), lambda: torch.device("meta")])
def test_a_callers_torch_modes_change_nothing(tissue, imputed, mode):
    with mode():
        si.tl.impute(tissue)
    assert gap(tissue, imputed) == 0


def test_a_training_step_reads_nothing_back(tissue, monkeypatch):
    gpu, schedule, waits = SimulatedGPU(), training.schedule, []
    monkeypatch.setattr(training, "schedule", lambda *step: waits.append(gpu.n_waits) or schedule(*step))
    impute_on(gpu, tissue, objective="published", max_steps=120)
    assert {20} <= set(np.flatnonzero(np.diff(waits)) + 1) <= {20, 40, 60, 80, 100}  # the checks on held-out entries


def test_a_lazy_layer_from_a_device_works_in_a_process_without_one(gappy):
    adata, options, expected = gappy
    layer = pickle.loads(pickle.dumps(impute_on(SimulatedGPU(), adata, lazy=True, **options).layers["imputed"]))
    np.testing.assert_allclose(layer.compute(), expected.layers["imputed"], rtol=1e-2, atol=1e-4)
