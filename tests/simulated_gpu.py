"""A stand-in for a GPU. Its tensors are computed on the CPU, but it keeps a GPU's rules.

Tensors of the host and the device cannot be mixed, numpy cannot see the device's, and its memory runs out. It shows
nothing about speed or about CUDA's own kernels. It works on the calling thread only.
"""

import weakref
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
_WAITS = {"cpu", "item", "__float__", "__int__", "__bool__", "tolist", "nonzero"}


class SimulatedGPU(TorchFunctionMode):
    def __init__(self, memory=float("inf")):
        super().__init__()
        self.memory, self.held, self.peak = memory, {}, 0
        self.n_refusals, self.n_waits, self.calls = 0, 0, Counter()

    def holds(self, tensor):
        return id(tensor.untyped_storage()) in self.held

    def take(self, result):
        for tensor in _tensors(result):
            if not self.holds(tensor):
                storage = tensor.untyped_storage()
                used = sum(self.held.values()) + storage.nbytes()
                if used > self.memory:
                    self.n_refusals += 1
                    raise torch.cuda.OutOfMemoryError("The simulated GPU is out of memory.")
                self.held[id(storage)], self.peak = storage.nbytes(), max(self.peak, used)
                weakref.finalize(storage, self.held.pop, id(storage))
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        inputs = _tensors((args, kwargs))
        here = [self.holds(tensor) for tensor in inputs]
        if name in ("__get__", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"):
            wants_device = name == "__get__" and function.__self__.__name__ == "device"
            return GPU if wants_device and here[0] else function(*args, **kwargs)
        self.n_waits += name in _WAITS and any(here)
        if name in ("to", "cpu"):
            target = torch.device("cpu") if name == "cpu" else torch._C._nn._parse_to(*args[1:], **kwargs)[0]
            if target is not None:
                moves = (target.type == "cuda") != here[0]
                moved = args[0].clone() if moves else args[0]
                return self.take(moved) if target.type == "cuda" else moved
        if name in ("numpy", "__array__") and here[0]:
            raise TypeError("A tensor on the device cannot be converted to numpy.")
        if any(here) and name != "copy_":
            strays = [tensor for tensor, held in zip(inputs, here) if not held and tensor.ndim]
            if strays or any(hasattr(value, "__array_interface__") and value.ndim for value in tree_leaves(args)):
                raise RuntimeError(f"{name} was given values on both the host and the device.")
        created = torch.device(kwargs.get("device") or "cpu").type == "cuda"
        if created:
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        if created or (here[0] if name == "copy_" else any(here)):
            self.calls[name] += 1
            self.take(result)
        return result


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]
