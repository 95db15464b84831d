"""Dense rows of sparse targets, without the sparse copy that indexing would make first."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse

from scimpeller._runtime.devices import put
from scimpeller._runtime.jit import kernel
from scimpeller._runtime.products import plain

Reader = Callable[[np.ndarray, torch.Tensor], torch.Tensor]


def row_reader(matrix: sparse.csr_array, device: torch.device) -> Reader:
    """A function of rows, given both on the host and on `device`, that returns their targets there."""
    arrays, n_columns = plain(matrix), matrix.shape[1]
    sizes = np.diff(arrays[0])
    starts, indices, data, lengths = (put(array, device) for array in (*arrays, sizes))

    def on_cpu(rows: np.ndarray, index: torch.Tensor) -> torch.Tensor:
        out = np.zeros((len(rows), n_columns), dtype=np.float32)
        _fill(*arrays, rows, out)
        return torch.from_numpy(out)

    def on_device(rows: np.ndarray, index: torch.Tensor) -> torch.Tensor:
        # The host counts the entries, so that it need not wait for the device to.
        n_entries, length = int(sizes[rows].sum()), lengths[index]
        row = torch.repeat_interleave(length, output_size=n_entries)
        entry = torch.arange(n_entries, device=device) + (starts[index] + length - length.cumsum(0))[row]
        return torch.zeros((len(rows), n_columns), device=device).index_put_((row, indices[entry]), data[entry])

    return on_cpu if device.type == "cpu" else on_device


@kernel
def _fill(indptr: np.ndarray, indices: np.ndarray, data: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        for entry in range(indptr[rows[i]], indptr[rows[i] + 1]):
            out[i, np.uint32(indices[np.uint64(entry)])] = data[np.uint64(entry)]
