"""The memory check heeds the tightest limit."""

import anndata
import psutil
import pytest
from scipy import sparse

import scimpeller as si
from scimpeller._runtime import memory

MB = 10**6


@pytest.fixture(autouse=True)
def _no_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")


VERSION_1 = {
    "membership": "5:cpu:/elsewhere\n4:memory:/docker/unseen",
    "memory/memory.limit_in_bytes": 100 * MB,
    "memory/memory.usage_in_bytes": 60 * MB,
    "memory/memory.stat": f"total_inactive_file {20 * MB}",
}
VERSION_2 = {
    "membership": "0::/job/step",
    "job/step/memory.max": "max",
    "job/memory.max": 100 * MB,
    "job/memory.current": 60 * MB,
    "job/memory.stat": f"anon {40 * MB}\ninactive_file {20 * MB}",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2], ids=["version_1", "version_2"])
def test_a_containers_limit_refuses_a_result(tmp_path, files):
    write_files(tmp_path, files)
    assert memory.free_memory().free == 60 * MB
    with pytest.raises(MemoryError, match="container or job"):
        si.tl.impute(anndata.AnnData(sparse.csr_matrix((5000, 5000))))


def test_a_slurm_jobs_request(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str(psutil.Process().memory_info().rss // 2**21 + 50))
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert memory.free_memory() == (pytest.approx(100 * 2**20, abs=10 * MB), "under the limit of this Slurm job")


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux enforces it")
def test_the_limit_of_the_process():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 200 * MB, before[1]))
    try:
        free, where = memory.free_memory()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert free == pytest.approx(200 * MB, abs=10 * MB)
    assert "ulimit" in where
