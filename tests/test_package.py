"""The package's own conventions, and the simulator."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import dense, variation

import scimpeller as si

# A module may import from its own part and from those after it.
LAYERS = [
    "cli",
    "pl",
    "tl",
    "pp",
    "datasets",
    "_files",
    "_anndata",
    "_evaluation",
    "_questions",
    "_pipeline",
    "_reference",
    "_spillover",
    "_gene_model",
    "_encoders",
    "_features",
    "_matrix",
    "_graphs",
    "_runtime",
]
PUBLIC = [getattr(part, name) for part in (si.pp, si.tl, si.pl, si.datasets) for name in part.__all__]


@pytest.mark.parametrize("layer", LAYERS[1:])
def test_imports_point_one_way(layer):
    for path in Path(si.__file__).parent.joinpath(layer).rglob("*.py"):
        modules = [
            node.module.split(".") for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)
        ]
        ours = {module[1] for module in modules if module[0] == "scimpeller" and len(module) > 1}
        assert ours <= set(LAYERS[LAYERS.index(layer) :]), path
        assert LAYERS.index(layer) <= LAYERS.index("_anndata") or ["anndata"] not in modules, path


def test_importing_loads_nothing_heavy():
    script = "import sys, scimpeller; assert not {'torch', 'numba', 'anndata', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("function", PUBLIC, ids=lambda function: function.__name__)
def test_signatures_and_docstrings(function):
    assert not [
        p for p in list(inspect.signature(function).parameters.values())[1:] if p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    assert ">>>" in function.__doc__


def test_shared_arguments_have_one_default():
    shared = inspect.signature(si.tl.impute).parameters
    for function in (si.tl.impute_impeller, si.tl.impute_gaegat, si.tl.impute_neighbors, si.tl.fit):
        for name, parameter in inspect.signature(function).parameters.items():
            assert name not in shared or name == "method" or parameter.default == shared[name].default


def test_the_simulation_is_poisson_around_its_truth():
    adata = si.datasets.tissue(n_cells=2000, n_genes=200, spillover=0)
    truth, counts = adata.layers["truth"], dense(adata.X)
    assert np.mean(((counts - truth) ** 2)[truth > 0.1] / truth[truth > 0.1]) == pytest.approx(1, abs=0.02)
    assert variation(truth)[adata.var["flat"]].max() < 1e-5
    off = adata.obs["cell_type"].to_numpy(str)[:, None] != adata.var["marks"].to_numpy(str)
    off &= adata.var["marks"].notna().to_numpy()
    assert counts[off].sum() == 0
    assert dense(si.datasets.tissue(n_cells=2000, n_genes=200, spillover=0.1).X)[off].sum() > 0
    np.testing.assert_array_equal(dense(si.datasets.tissue(n_cells=2000, n_genes=200, spillover=0).X), counts)
