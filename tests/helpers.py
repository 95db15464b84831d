from importlib import import_module
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import rel_entr

from scimpeller._features.folds import HeldOutCounts
from scimpeller._graphs.adjacency import unweighted

SHARED = Path(__file__).resolve().parents[2] / "shared"


def shared_path(name):
    found = sorted(SHARED.glob(f"data/*/{name}"))
    if not found:
        pytest.skip("the real data is not beside this checkout")
    return found[0]


def real(name):
    return anndata.read_h5ad(shared_path(f"{name}.h5ad"))


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def shares(matrix):
    matrix = dense(matrix).astype(float)
    return matrix / np.maximum(matrix.sum(1, keepdims=True), 1e-12)


def divergence(truth, estimate):
    return rel_entr(shares(truth), 0.99 * shares(estimate) + 0.01 * shares(truth).mean(0)).sum(1).mean()


def variation(matrix):
    """Each gene's coefficient of variation, in shares of the cell."""
    return shares(matrix).std(0) / np.maximum(shares(matrix).mean(0), 1e-12)


def fingerprint(adata):
    """Everything that a call could change."""
    slots = {slot: sorted(map(str, getattr(adata, slot))) for slot in ("layers", "obsm", "obsp", "uns", "obs", "var")}
    return slots, dense(adata.X).tobytes(), pd.util.hash_pandas_object(adata.obs).sum()


def assert_same(found, expected):
    """Up to the last bits of float32, which depend on how the columns are tiled."""
    np.testing.assert_allclose(found, expected, rtol=2e-5)


def optional(name):
    """A neighbour in the ecosystem, some of which cannot be imported beside the newest scanpy or anndata."""
    try:
        return import_module(name)
    except (ImportError, TypeError) as error:
        pytest.skip(f"{name} cannot be imported here: {error}")


def check_second_order(graph, walks, p, q):
    edges, seen = graph.toarray() > 0, np.zeros((graph.shape[0],) * 3)
    np.add.at(seen, tuple(walks[1:]), 1)
    before, _, after = np.indices(seen.shape)
    weight = edges[None] * np.where(before == after, 1 / p, np.where(edges[before, after], 1, 1 / q))
    expected = weight / np.maximum(weight.sum(2, keepdims=True), 1e-12) * seen.sum(2, keepdims=True)
    assert not seen[expected == 0].any()
    tested = expected > 5
    assert stats.chi2.sf(((seen - expected)[tested] ** 2 / expected[tested]).sum(), tested.sum()) > 1e-4


def random_graph(n_cells, density):
    edges = np.random.default_rng(1).random((n_cells, n_cells)) < density
    edges |= edges.T
    edges[-1] = edges[:, -1] = False
    return unweighted(sparse.csr_array(edges))


def csc(values):
    return sparse.csc_array(np.asarray(values, dtype=np.float32))


def as_parts(counts, depth):
    """Parts x cells x genes counts, in one batch."""
    depth = np.broadcast_to(depth, counts.shape[:2]).astype(np.float32)
    return HeldOutCounts(list(map(csc, counts)), depth, np.zeros(counts.shape[1], dtype=np.int32), 1)
