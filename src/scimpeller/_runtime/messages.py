"""The package's logger and progress bars."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

show_progress: ContextVar[bool | None] = ContextVar("show_progress", default=False)
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


class _Console(logging.Handler):
    """Prints to the current stderr, unless the program has set up logging of its own."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:
            print(self.format(record), file=sys.stderr)


logger = logging.getLogger("scimpeller")
logger.addHandler(_Console())
logger.addFilter(lambda record: record.levelno >= logging.WARNING or not _quiet.get())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def progress_bar(total: int, label: str) -> Any:
    """A tqdm bar. Unless the caller chose, it shows in terminals and notebooks and stays out of log files."""
    from tqdm import tqdm

    wanted = show_progress.get()
    if wanted is None:
        wanted = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(total=total, desc=label, disable=not wanted, leave=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Without the summaries of inner runs."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
