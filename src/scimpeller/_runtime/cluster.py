"""Running tasks where their inputs live: on our threads, or on the user's dask cluster."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from scimpeller._runtime.workers import each, is_deferred, n_threads, run

T = TypeVar("T")


def on_each(
    function: Callable[..., T], parts: Sequence[Any], places: Sequence[Any], shared: Sequence[Any] = ()
) -> Iterator[T]:
    """`function(part, place, *shared)` for each part. A cluster's results wait there until they are asked for."""
    if not len(parts) or not is_deferred(parts[0]):
        yield from each(lambda part, place: function(part, place, *shared), parts, places)
        return
    from dask import delayed

    once = [delayed(value, traverse=False) for value in shared]
    futures = submit([delayed(function)(part, place, *once) for part, place in zip(parts, places)])
    while futures:
        yield futures.pop(0).result()


def replace_each(function: Callable[..., Any], parts: list[Any], *columns: Sequence[Any]) -> None:
    """Put `function` of each part in its place, so that the old and the new are never all held together.

    The results of dask tasks stay on the cluster, if there is one.
    """
    if not is_deferred(parts[0]):
        run(lambda at, *others: parts.__setitem__(at, function(parts[at], *others)), range(len(parts)), *columns)
        return
    import dask

    tasks = [dask.delayed(function)(*arguments) for arguments in zip(parts, *columns)]
    parts[:] = dask.compute(*tasks, num_workers=n_threads()) if _client() is None else submit(tasks)


def submit(tasks: list[Any]) -> list[Any]:
    """Futures of dask tasks."""
    with warnings.catch_warnings():
        # dask advises to scatter large inputs. Those are lost with their worker; one in a task is not.
        warnings.filterwarnings("ignore", "Sending large graph")
        return _client().compute(tasks)


def _client() -> Any:
    import dask

    # With a client, the scheduler is one of its methods.
    return getattr(dask.base.get_scheduler(), "__self__", None)
