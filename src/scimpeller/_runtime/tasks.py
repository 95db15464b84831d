"""A crew of threads in which whoever waits for a task works on others, so that tasks can start tasks."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from threading import Condition, Thread, current_thread, main_thread
from typing import Generic, TypeVar

T = TypeVar("T")
_spare: ContextVar[bool] = ContextVar("spare", default=False)


class Crew:
    """`size` threads, of which the caller's is one."""

    def __init__(self, size: int) -> None:
        self.size, self.closed, self.changed = size, False, Condition()
        self.pending: list[Task] = []
        self._threads = [Thread(target=self.work, daemon=True) for _ in range(size - 1)]
        for thread in self._threads:
            thread.start()

    def work(self, awaited: "Task | None" = None) -> None:
        """Run tasks until `awaited` is done."""
        while True:
            with self.changed:
                self.changed.wait_for(lambda: self.closed or (awaited and awaited.done) or self._next(awaited))
                if self.closed or (awaited and awaited.done) or not (task := self._next(awaited)):
                    return
                self.pending.remove(task)
            task.run()
            del task
            with self.changed:
                self.changed.notify_all()

    def _next(self, awaited: "Task | None") -> "Task | None":
        """Urgent tasks come first, and a thread that waits for one is not held up by a spare one."""
        allowed = [task for task in self.pending if not task.spare or awaited is None or awaited.spare]
        return min(allowed, key=lambda task: (task.spare, task is not awaited), default=None)

    def close(self) -> None:
        """Drop what has not begun. A running task ends when it next waits for one of its own."""
        with self.changed:
            self.closed, self.pending = True, []
            self.changed.notify_all()
        for thread in self._threads:
            thread.join()


class Task(Generic[T]):
    """A call that begins as soon as a thread is free. A `spare` one, and all that it starts, yields to the others."""

    def __init__(self, crew: Crew, call: Callable[[], T], spare: bool) -> None:
        self._crew, self._call, self._context = crew, call, copy_context()
        self.spare, self.done = spare or _spare.get(), False
        self._context.run(_spare.set, self.spare)
        self._error: BaseException | None = CancelledError()
        with crew.changed:
            crew.pending.append(self)
            crew.changed.notify_all()

    def run(self) -> None:
        try:
            self._value, self._error = self._context.run(self._call), None
        except BaseException as error:
            self._error = error
            if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                raise  # it is meant for the whole call, and nobody may be waiting for this task yet
        finally:
            del self._call
            self.done = True

    def result(self) -> T:
        self._crew.work(self)
        if self._error is not None:
            raise self._error
        return self._value
