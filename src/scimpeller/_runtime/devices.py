"""Choosing a device, moving arrays to it, and making do with its memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any, TypeVar

import numpy as np
import torch
from scipy import sparse

from scimpeller._runtime.messages import logger
from scimpeller._runtime.workers import in_rows, spans

T = TypeVar("T")
CPU = torch.device("cpu")
# Values in a batch's widest matrix: few enough for the CPU's cache, and enough to fill a GPU.
_CPU_VALUES = 2**17
_DEVICE_VALUES = 2**26
_MOST_GENES = 64  # predicted on a device at a time
# What a failing device raises, and what its wrong numbers do further on. A fault of ours recurs on the CPU.
_DEVICE_ERRORS = (RuntimeError, FloatingPointError, np.linalg.LinAlgError)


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


def or_on_cpu(function: Callable[[torch.device], T], device: torch.device) -> tuple[T, torch.device]:
    """`function(device)`, or of the CPU if the device fails or computes wrongly; and the device that it ran on."""
    if device.type != "cpu":
        try:
            _check_against_cpu(device)
            return function(device), device
        except _DEVICE_ERRORS as error:
            reason = str(error).partition("\n")[0]
            logger.warning(f"{device} could not be used, so the CPU takes over: {reason}")
    return function(CPU), CPU


def _check_against_cpu(device: torch.device) -> None:
    """One small block, through the operations that training and prediction rest on."""
    rng = np.random.default_rng(0)
    features, weights, bags = (
        rng.random((24, 8), np.float32),
        rng.random((8, 8), np.float32),
        rng.integers(24, size=(24, 3)),
    )

    def results(where: torch.device) -> np.ndarray:
        layer = put(weights, where).requires_grad_()
        means = torch.nn.functional.embedding_bag(put(bags, where), put(features, where))
        shares = (means @ layer).relu().softmax(1)
        (gradient,) = torch.autograd.grad(shares.square().sum(), layer)
        return np.vstack([fetch(shares.exp()), fetch(gradient)])

    with torch_session(0):
        if not np.allclose(results(device), results(CPU), rtol=0.01, atol=0.01):
            raise FloatingPointError("Its results differ from the CPU's.")


@contextmanager
def torch_session(seed: int) -> Iterator[None]:
    """Seeded float32 torch with gradients, whatever the caller had set; all put back afterwards.

    torch gets one thread. Our steps are too small to gain from more, and its threads crawl on a busy machine.
    """
    dtype = torch.get_default_dtype()
    # Weights are drawn on the CPU and then moved, so only its generator is used.
    with (
        _without_callers_modes(),
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch_threads(1),
    ):
        torch.default_generator.manual_seed(seed)
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)


@contextmanager
def _without_callers_modes() -> Iterator[None]:
    """No autocast, and new tensors on the CPU. Each mode slows every operation, so it is entered only if needed."""
    with ExitStack() as modes:
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                modes.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":
            modes.enter_context(CPU)
        yield


@contextmanager
def torch_threads(number: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(number)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Resident:
    """Arrays over the cells that stay on a device from one panel of genes to the next.

    A copy that is sent to another process uses the CPU, since that process need not have the device.
    """

    def __init__(self, device: torch.device = CPU, **arrays: np.ndarray) -> None:
        self._device, self._arrays, self._lock = device, arrays, Lock()
        self._batch = BatchSize(_MOST_GENES)
        self._tensors: dict[str, torch.Tensor] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Resident, ()

    def __call__(self, function: Callable[..., list[torch.Tensor]], *by_gene: Any) -> list[np.ndarray] | None:
        """The cells x genes results of `function(*by_gene, **arrays)`, or None if the CPU has to find them.

        Genes are the last axis of each of `by_gene`.
        """

        def on_batch(genes: slice) -> list[np.ndarray]:
            return list(map(fetch, function(*(self._dense(array, genes) for array in by_gene), **self._tensors)))

        if self._device.type == "cpu":
            return None
        with self._lock, _without_callers_modes():  # one thread at a time, or each would need the memory
            try:
                self._tensors = self._tensors or {name: put(x, self._device) for name, x in self._arrays.items()}
                found = self._batch.each(on_batch, by_gene[0].shape[-1])
            except _DEVICE_ERRORS:
                self._device, self._tensors = CPU, {}
                return None
        return found[0] if len(found) == 1 else list(map(np.hstack, zip(*found)))

    def _dense(self, array: Any, genes: slice) -> torch.Tensor:
        if not sparse.issparse(array):
            return put(array[..., genes], self._device)
        entries = array[:, genes].tocoo()
        out = torch.zeros(entries.shape, dtype=torch.float32, device=self._device)
        out[put(entries.row, self._device), put(entries.col, self._device)] = put(entries.data, self._device)
        return out
