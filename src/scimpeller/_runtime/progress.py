"""One progress bar for a whole call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

# The part of an imputation that is typically done when each stage begins and ends.
_STAGES = {
    "Reading": (0.0, 0.05),
    "Finding features": (0.05, 0.2),
    "Clustering": (0.05, 0.6),
    "Training": (0.2, 0.45),
    "Fitting genes": (0.45, 0.7),
    "Scoring": (0.7, 0.82),
    "Predicting": (0.82, 0.92),
    "Writing": (0.92, 1.0),
}
# The bar, and where on it the running imputation starts and stops.
_place: ContextVar[tuple[Any, float, float]] = ContextVar("place", default=(None, 0, 1))


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[None]:
    """Unless the caller chose, it shows in terminals and notebooks and stays out of log files."""
    from tqdm import tqdm

    if wanted is None:
        wanted = "ipykernel" in sys.modules or sys.stderr.isatty()
    layout = "{desc:16} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(total=1, disable=not wanted, leave=False, bar_format=layout) as bar, _at(bar if wanted else None, 0, 1):
        yield


@contextmanager
def part_of_bar(start: float, stop: float) -> Iterator[None]:
    """For one of several imputations in a call."""
    with _at(_place.get()[0], start, stop):
        yield


@contextmanager
def stage(name: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to tell how much of the stage is done. The bar never goes back."""
    (bar, first, last), (start, stop) = _place.get(), _STAGES[name]

    def advance(done: float) -> None:
        if bar is not None:
            bar.update(max(min(first + (last - first) * (start + (stop - start) * done), 1) - bar.n, 0))

    advance(0)
    if bar is not None:
        bar.set_description_str(name)
    yield advance
    advance(1)


@contextmanager
def _at(bar: Any, start: float, stop: float) -> Iterator[None]:
    token = _place.set((bar, start, stop))
    try:
        yield
    finally:
        _place.reset(token)
