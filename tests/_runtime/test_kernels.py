"""Sparse products, and the cache of compiled kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import scimpeller as si
from scimpeller._runtime.products import product


@pytest.mark.parametrize("width", [1, 9, 16, 17, 64, 70, 129])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_product_matches_scipy(layout, width):
    matrix = sparse.random_array((70, 40), density=0.05, format=layout, random_state=0)
    values, base, factor = np.split(np.random.default_rng(0).normal(size=(111, width)), [40, 110])
    np.testing.assert_allclose(product(matrix, values), matrix @ values, atol=1e-5)
    if layout == "csr":
        found = product(matrix, values, (base, factor[0]))
        np.testing.assert_allclose(found, matrix @ values + base * factor, atol=1e-5)


def test_an_edit_to_inlined_code_reaches_cached_kernels(tmp_path):
    package = shutil.copytree(Path(si.__file__).parent, tmp_path / "scimpeller", ignore=lambda *_: ["__pycache__"])
    script = """
import numpy as np
from scipy import sparse
from scimpeller._runtime.products import product
print(product(sparse.eye_array(1, format="csr"), np.ones((1, 1)))[0, 0])
"""

    def result():
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
        return float(subprocess.check_output([sys.executable, "-c", script], env=environment))

    assert result() == 1
    lanes = package / "_runtime" / "lanes.py"
    lanes.write_text(lanes.read_text().replace('_define("fadd"', '_define("fsub"'))
    assert result() == -1
