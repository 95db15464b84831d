"""The command line."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from scimpeller._runtime.messages import logger
from scimpeller.cli._parser import make_parser
from scimpeller.cli._wording import in_flags

_USERS_ERRORS = (ValueError, KeyError, TypeError, OSError, MemoryError, RuntimeError, FloatingPointError)


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(arguments))
    run, flags = options.pop("run"), options.pop("flags")
    reword = partial(in_flags, flags=flags, given=options)
    try:
        with warnings.catch_warnings(), _stopping_cleanly(), _reworded_log(reword):
            warnings.simplefilter("ignore")  # the libraries' advice is for code, which this user is not writing
            run(**options)
    except _USERS_ERRORS as error:
        message = str(error.args[0] if isinstance(error, KeyError) else error) or type(error).__name__
        print("scimpeller: error:", *reword(message).splitlines(), file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        return 128 + (stop.args[0] if stop.args else signal.SIGINT)
    return 0


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """A scheduler's SIGTERM, or a closed terminal, ends the run as Ctrl-C does, so that temporary files are removed."""

    def stop(number: int, frame: Any) -> None:
        for name in before:  # a second signal must not cut the cleaning short
            signal.signal(name, signal.SIG_IGN)
        raise KeyboardInterrupt(number)

    names = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    may_handle = threading.current_thread() is threading.main_thread()
    # One that is ignored, as under nohup, stays so.
    before = {
        name: signal.signal(name, stop) for name in names if may_handle and signal.getsignal(name) == signal.SIG_DFL
    }
    try:
        yield
    finally:
        for name, handler in before.items():
            signal.signal(name, handler)


@contextmanager
def _reworded_log(reword: Callable[[str], str]) -> Iterator[None]:
    def rewrite(record: logging.LogRecord) -> bool:
        record.msg, record.args = reword(record.getMessage()), None
        return True

    logger.addFilter(rewrite)
    try:
        yield
    finally:
        logger.removeFilter(rewrite)
