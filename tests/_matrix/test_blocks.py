"""The storage of the counts."""

import numpy as np
import pytest
from scipy import sparse

from scimpeller._matrix.blocks import Block, Counts
from scimpeller._matrix.split import Split
from scimpeller._runtime.workers import spans


@pytest.mark.parametrize(("value", "size"), [(255, 1), (256, 2), (65_536, 4), (0.5, 4), (np.nan, 4), (-1, 4)])
def test_blocks_are_narrow_and_lose_nothing(value, size):
    values = np.random.default_rng(0).poisson(0.5, (40, 9)).astype(np.float32)
    values[3, 4] = value
    blocks = [Block.of(sparse.csc_array(part)) for part in np.split(values, [25])]
    assert [block.values.itemsize for block in blocks] == [size, 1]
    for genes in ([], [8, 2, 3, 4, 4, 0], range(9)):
        found = Counts(blocks, spans(40, 25), 9).columns(np.array(genes, dtype=int))
        np.testing.assert_array_equal(found.toarray(), values[:, genes])


def test_more_than_two_billion_stored_counts():
    """One block stands for many, so the total passes 2^31 without the memory."""
    block = sparse.csc_array(np.ones((2**14, 2**10), dtype=np.float32))
    counts = Counts([Block.of(block)] * 130, spans(130 * 2**14, 2**14), 2**10)
    assert sum(counts.by_cells(lambda block, cells: block.nnz)) > 2**31
    last = counts.columns(np.array([1023]))
    assert (last.nnz, last.indices.max()) == (counts.n_cells, counts.n_cells - 1)
    held = Split(0).test_and_rest(last, slice(0, counts.n_cells), np.array([1023]))[0]
    assert held.sum() / last.sum() == pytest.approx(0.1, abs=0.002)
