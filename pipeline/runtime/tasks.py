"""Long work on an upload that no answer has to wait for: its transcript, its index, its preview.

Each task has a thread, so that it can be plain code around a library's own loop. But the tasks take
turns, and all stand still at their next `pause` while the worker has anything to do. So the cores are
shared for no longer than one layer of a model or one frame of a video.
"""

import atexit
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from pipeline.errors import FrametalkError, error_summary
from pipeline.events import Progress, ProgressCallback
from pipeline.runtime.compute_thread import COMPUTE_THREAD

log = logging.getLogger(__name__)

T = TypeVar("T")

TIME_SLICE_SECONDS = 1.0
POLL_SECONDS = 0.02
RETRY_SECONDS = 300  # after a failure, such as a download without a network
MAX_ENDED_TASKS = 32  # that are remembered with their results

# Importing transformers replaces its module, and building a model patches torch for every thread.
MODEL_BUILD_LOCK = threading.RLock()

_turns: deque["Task"] = deque()  # the first may compute
_urgent: list[None] = []  # an entry for each `foreground` block
_here = threading.local()


class _Cancelled(BaseException):
    """Not an Exception, so that no handler on its way takes it for a damaged file."""


class Task(Generic[T]):
    """`result` is what there is so far. The task ends by itself if its file is deleted."""

    def __init__(self, file: Path, progress: Progress, result: T, is_urgent: bool = False) -> None:
        self.progress = progress
        self.result = result
        self.error = ""
        self.ended = threading.Event()
        self.is_cancelled = False
        self.seconds = 0.0  # of its own turns
        self._file = file
        self._waiters: set[int] = set()  # thread ids
        self._is_urgent = is_urgent
        self._turn_began = self._resumed = self._ended_at = time.monotonic()

    @property
    def is_complete(self) -> bool:
        return self.ended.is_set() and not self.error and not self.is_cancelled

    @property
    def is_stale(self) -> bool:
        is_due = self.error and time.monotonic() - self._ended_at > RETRY_SECONDS
        return self.ended.is_set() and bool(self.is_cancelled or is_due)

    def wait(
        self, stop: threading.Event, on_progress: ProgressCallback, seconds: float = float("inf")
    ) -> None:
        deadline = time.monotonic() + seconds
        self._waiters.add(threading.get_ident())
        try:
            while not self.ended.wait(0.05) and not stop.is_set() and time.monotonic() < deadline:
                on_progress(self.progress)
        finally:
            self._waiters.remove(threading.get_ident())

    def cancel_unless_awaited(self) -> None:
        if not self._waiters:
            self.is_cancelled = True

    def advance(self, stage: str, share: float) -> None:
        self.progress = Progress(stage, min(int(100 * share), 99), 100, self.progress.file)
        self.pause()

    def pause(self) -> None:
        """Returns when it is this task's turn."""
        now = time.monotonic()
        if self in _turns:
            self.seconds += now - self._resumed
            if now - self._turn_began > TIME_SLICE_SECONDS:
                _turns.remove(self)
        if is_new_turn := self not in _turns and not self._is_urgent:
            _turns.append(self)
        while True:
            if self.is_cancelled or not self._file.exists():
                self.is_cancelled = True
                raise _Cancelled
            if self._is_urgent or (_turns[0] is self and not _urgent and not COMPUTE_THREAD.is_busy):
                break
            time.sleep(POLL_SECONDS)
        self._resumed = time.monotonic()
        if is_new_turn:
            self._turn_began = self._resumed

    def yield_slot(self) -> None:
        """Before waiting for anything else, such as a download. The next `pause` queues again."""
        if self in _turns:
            _turns.remove(self)

    def run(self, work: Callable[["Task[T]"], None]) -> None:
        _here.task = self
        try:
            with suppress(_Cancelled), foreground(self._is_urgent):
                self.pause()
                work(self)
        except Exception as error:
            log.debug("Background work failed", exc_info=error)
            self.error = str(error) if isinstance(error, FrametalkError) else f"{error_summary(error)}."
        finally:
            self.yield_slot()
            self._ended_at = time.monotonic()
            self.ended.set()


class TaskQueue:
    """The tasks of one process, by key. A key holds every setting that changes the task's result."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks: dict[Hashable, Task] = {}

    def get(self, key: Hashable) -> Task | None:
        task = self._tasks.get(key)
        return task if task and not task.is_stale else None

    def start(self, key: Hashable, task: Task[T], work: Callable[[Task[T]], None] | None) -> Task[T]:
        """Or return the one that another thread has just started. Without `work`, it has ended already."""
        with self._lock:
            if known := self.get(key):
                return known
            for old in [old for old, other in self._tasks.items() if other.ended.is_set()][:-MAX_ENDED_TASKS]:
                del self._tasks[old]
            self._tasks[key] = task
        if work:
            threading.Thread(target=task.run, args=(work,), name="frametalk-task", daemon=True).start()
            atexit.unregister(self.close)
            atexit.register(self.close)  # a thread that is inside torch when Python exits aborts the process
        else:
            task.ended.set()
        return task

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._tasks.pop(key, None)

    def close(self) -> None:
        with self._lock:
            running = [task for task in self._tasks.values() if not task.ended.is_set()]
        for task in running:
            task.is_cancelled = True
        for task in running:
            task.ended.wait(5)  # not for a download, which has no pause
        atexit.unregister(self.close)


def pause() -> None:
    """For code that also runs outside a task, where this does nothing."""
    if task := getattr(_here, "task", None):
        task.pause()


@contextmanager
def foreground(is_urgent: bool = True) -> Iterator[None]:
    """Work that somebody is waiting for, outside the worker. Tasks stand still for it too."""
    _urgent.extend([None] * is_urgent)
    try:
        yield
    finally:
        if is_urgent:
            _urgent.pop()
