"""The package's logger."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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


@contextmanager
def quietly() -> Iterator[None]:
    """Without the summaries of inner runs."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
