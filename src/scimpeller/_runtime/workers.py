"""Running independent tasks on the threads that a call may use."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from itertools import islice, starmap
from threading import RLock
from typing import Any, TypeVar

import numba
import numpy as np
from threadpoolctl import threadpool_limits

T = TypeVar("T")
# The pool's own threads do not see it, so a task that starts tasks runs them itself.
_pool: ContextVar[tuple[ThreadPoolExecutor | None, int]] = ContextVar("pool", default=(None, 1))
# torch's seed and the sizes of the libraries' thread pools belong to the process, so calls take turns.
_turn = RLock()


def n_threads() -> int:
    """The number of threads that the running call may use."""
    return _pool.get()[1]


@contextmanager
def use_threads(n_jobs: int | None) -> Iterator[None]:
    """Run tasks on `n_jobs` threads. BLAS and OpenMP get one, since the tasks are what runs in parallel."""
    size = resolve_threads(n_jobs)
    with _turn, threadpool_limits(1), ThreadPoolExecutor(size) as pool:
        token = _pool.set((pool if size > 1 else None, size))
        try:
            yield
        finally:
            _pool.reset(token)
            pool.shutdown(cancel_futures=True)


def resolve_threads(n_jobs: int | None) -> int:
    cores = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    if n_jobs is None:
        n_jobs = min(_scanpys_choice() or cores, cores)
    if not hasattr(n_jobs, "__index__") or n_jobs == 0:
        raise ValueError(f"n_jobs must be a positive number of threads, -1 for all cores or None, not {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + n_jobs)


def _scanpys_choice() -> int | None:
    if "scanpy" not in sys.modules:
        return None
    settings = sys.modules["scanpy"].settings
    # From 1.13 scanpy records what was set. Before, 1 is its default, under which its own kernels use every core.
    chosen = "n_jobs" in settings.model_fields_set if hasattr(settings, "model_fields_set") else settings.n_jobs != 1
    return settings.n_jobs if chosen else None


def spans(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `length`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def is_deferred(value: object) -> bool:
    """Whether `value` is a dask collection or future, without importing dask."""
    return hasattr(value, "__dask_graph__") or hasattr(value, "add_done_callback")


def each(function: Callable[..., T], *columns: Iterable[Any]) -> Iterator[T]:
    """Like `map`, on the threads in force, with few results waiting at any time."""
    calls, (pool, size) = list(zip(*columns)), _pool.get()
    if pool is None or len(calls) == 1:
        yield from starmap(function, calls)
        return
    tasks = (pool.submit(function, *arguments) for arguments in calls)
    begun = deque(islice(tasks, 3 * size))
    while begun:
        yield begun.popleft().result()
        begun.extend(islice(tasks, 1))


def run(function: Callable[..., T], *columns: Iterable[Any]) -> list[T]:
    """The results of `each`, all at once."""
    return list(each(function, *columns))


def in_rows(function: Callable[[slice], np.ndarray], n_rows: int, size: int = 2048) -> np.ndarray:
    """`function` of each `size` rows, as one array. Small parts stay in cache, and need no large temporaries."""
    first = function(slice(0, min(size, n_rows)))
    out = np.empty((n_rows, *first.shape[1:]), dtype=first.dtype)
    out[:size] = first
    run(lambda rows: np.copyto(out[rows], function(rows)), spans(n_rows, size)[1:])
    return out


def summed(function: Callable[[slice], np.ndarray], blocks: list[slice]) -> np.ndarray:
    """The sum of `function` over `blocks`, added in their order whatever the threads do."""
    return reduce(np.add, each(function, blocks))
