"""What we use of torch-geometric.

Its release 2.8 calls `torch.jit.script` on import, for layers that we do not use, and torch 2.16 has no such function.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_lacks_script = not hasattr(torch.jit, "script")
if _lacks_script:
    torch.jit.__dict__["script"] = lambda code: code
try:
    from torch_geometric.nn import GAE, GCNConv, MessagePassing
    from torch_geometric.utils import softmax
finally:
    if _lacks_script:
        del torch.jit.__dict__["script"]

__all__ = ["GAE", "GCNConv", "MessagePassing", "repeatable", "softmax"]


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """A GPU adds messages up in any order unless told otherwise, and the same seed would give other clusters."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(before if device.type == "cpu" else "warn")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Deterministic behavior was enabled")  # of cuBLAS on several streams
            yield
    finally:
        torch.set_deterministic_debug_mode(before)
