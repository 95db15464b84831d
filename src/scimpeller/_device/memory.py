"""Choosing a device, moving arrays to it, and making do with its memory."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch

from scimpeller._runtime.messages import logger
from scimpeller._runtime.workers import in_rows, spans

T = TypeVar("T")
CPU = torch.device("cpu")
_CPU_VALUES, _DEVICE_VALUES = 2**17, 2**26  # in a batch's widest matrix


def resolve_device(device: str) -> torch.device:
    """The device with its index, since each thread has a current GPU of its own."""
    if device == "auto" and not torch.cuda.is_available():
        return CPU
    try:
        return torch.empty(1, device="cuda" if device == "auto" else device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        if device == "auto":  # it is full, or taken
            return CPU
        raise ValueError(f"device={device!r} is not available ({error}). Use 'auto' or 'cpu'.") from None


def device_of(module: torch.nn.Module) -> torch.device:
    return next(module.parameters()).device


def put(values: Any, device: torch.device) -> torch.Tensor:
    """An array or tensor as a tensor on `device`, copied only if it is elsewhere."""
    return torch.as_tensor(values).to(device)


def empty(shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """On the CPU it comes from numpy, which asks for large pages: they are quicker to fill and to read at random."""
    return put(np.empty(shape, np.float32), CPU) if device.type == "cpu" else torch.empty(shape, device=device)


def fetch(values: torch.Tensor) -> np.ndarray:
    return values.detach().cpu().numpy()


class BatchSize:
    """A size that halves, and stays halved, whenever the device runs out of memory."""

    def __init__(self, size: int) -> None:
        self.size = size

    def attempt(self, function: Callable[[list[slice]], T], length: int) -> T:
        """`function` of the batches that cover `length`. It starts afresh after each failure."""
        while True:
            try:
                return function(spans(length, self.size))
            except torch.cuda.OutOfMemoryError:
                if min(self.size, length) == 1:
                    raise
                self.size = -(-min(self.size, length) // 2)

    def each(self, function: Callable[[slice], T], length: int) -> list[T]:
        """`function` of each batch, for work that can simply be done again."""
        return self.attempt(lambda batches: list(map(function, batches)), length)


def by_rows(function: Callable[[slice], torch.Tensor], n_rows: int, widest: int, device: torch.device) -> np.ndarray:
    """`function` of each batch of rows, without gradients, as one array. It works with `widest` values a row."""

    @torch.no_grad()
    def on_rows(rows: slice) -> np.ndarray:
        torch.get_num_threads()  # a new thread takes up torch's setting only once it has asked for it
        return fetch(function(rows))

    if device.type == "cpu" and torch.get_num_threads() == 1:  # otherwise torch's own threads have the cores
        return in_rows(on_rows, n_rows, max(_CPU_VALUES // widest, 256))
    return np.concatenate(BatchSize(_DEVICE_VALUES // widest + 1).each(on_rows, n_rows))


def or_on_cpu(function: Callable[[torch.device], T], device: torch.device) -> T:
    """`function(device)`, or of the CPU if even the smallest batches do not fit."""
    try:
        return function(device)
    except torch.cuda.OutOfMemoryError:
        logger.warning(f"{device} has too little free memory even for small batches, so the CPU takes over.")
    return function(CPU)
