"""Runs background tasks on uploads, such as building a transcript, an index or a preview.

Each task has its own thread, so that it can be ordinary code around a library's loop. But scheduling is
cooperative: one task runs at a time, for one time slice, and every task blocks at its next `pause` while the
compute thread has work. So a task competes with an answer for at most one model layer or one video frame.
A busy server always has work, so a task that has been blocked for long enough pauses the compute thread.
"""

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from pipeline.errors import FrametalkError, error_summary
from pipeline.events import Progress, ProgressCallback
from pipeline.failures import is_failure, log_failure
from pipeline.runtime.compute_thread import COMPUTE_THREAD

T = TypeVar("T")

TIME_SLICE_SECONDS = 1.0
# On a busy server, tasks get the cores for SHARE_SECONDS each time that they have been blocked for this long.
BLOCKED_SECONDS = 10.0
BLOCKED_SECONDS_IF_AWAITED = 1.0
SHARE_SECONDS = 0.5
ABANDONED_SECONDS = 2.0  # long enough for a retry, or for a question to take over from its prefill
POLL_SECONDS = 0.02
RETRY_SECONDS = 300  # how soon a failed task may run again, for example after a download failed offline
MAX_ENDED_TASKS = 32  # how many ended tasks are kept in memory with their results

# Hold this while importing transformers or building a model. Neither is thread-safe: the import replaces
# its own module, and building a model patches torch for every thread.
MODEL_BUILD_LOCK = threading.RLock()

_run_queue: deque["Task"] = deque()  # the task at the front has the current time slice
_foreground_blocks: list[None] = []  # one entry per active `foreground` block
_thread_state = threading.local()


class _Cancelled(BaseException):
    """Unwinds a cancelled task. It is not an `Exception`, so no handler mistakes it for a damaged file."""


class Task(Generic[T]):
    """A background task on one file. It cancels itself if the file is deleted.

    `result` holds the partial result while the task runs. An urgent task does not wait for a time slice, and
    pauses the tasks that do. It also cancels itself once nobody is waiting for it.
    """

    def __init__(self, file: Path, progress: Progress, result: T, is_urgent: bool = False) -> None:
        self.progress = progress
        self.result = result
        self.error = ""
        self.ended = threading.Event()
        self.is_cancelled = False
        self.seconds = 0.0  # the total length of this task's time slices
        self._file = file
        self._waiters: set[int] = set()  # thread ids
        self._is_urgent = self._needs_waiter = is_urgent
        self._blocked_seconds = 0.0  # at the front of the run queue, since it last got a share
        self._slice_started_at = self._resumed_at = self._ended_at = self.wanted_at = time.monotonic()

    @property
    def is_complete(self) -> bool:
        return self.ended.is_set() and not self.error and not self.is_cancelled

    @property
    def is_stale(self) -> bool:
        """Whether the task should be replaced, because it was cancelled or its failure is due a retry."""
        is_retry_due = self.error and time.monotonic() - self._ended_at > RETRY_SECONDS
        return self.is_cancelled or bool(self.ended.is_set() and is_retry_due)

    @property
    def _is_abandoned(self) -> bool:
        is_unwanted = time.monotonic() - self.wanted_at > ABANDONED_SECONDS
        return self._needs_waiter and not self._waiters and is_unwanted

    def wait(
        self, stop: threading.Event, on_progress: ProgressCallback, seconds: float = float("inf")
    ) -> None:
        deadline = time.monotonic() + seconds
        self._waiters.add(threading.get_ident())
        try:
            while not self.ended.wait(0.05) and not stop.is_set() and time.monotonic() < deadline:
                on_progress(self.progress)
        finally:
            self.wanted_at = time.monotonic()
            self._waiters.remove(threading.get_ident())

    def cancel_unless_awaited(self) -> None:
        if not self._waiters:
            self.is_cancelled = True

    def cancel_once_abandoned(self) -> None:
        """Cancel the task as soon as nobody has waited for it or looked it up for a moment."""
        self._needs_waiter = True

    def advance(self, stage: str, share: float) -> None:
        """Record the fraction of the work that is done, and then `pause`."""
        self.progress = Progress(stage, min(int(100 * share), 99), 100, self.progress.file)
        self.pause()

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled or self._is_abandoned or not self._file.exists():
            self.is_cancelled = True
            raise _Cancelled

    def pause(self) -> None:
        """Block until this task has a time slice and no other work has priority. Raise if cancelled."""
        now = time.monotonic()
        if self in _run_queue:
            self.seconds += now - self._resumed_at
            if now - self._slice_started_at > TIME_SLICE_SECONDS:
                _run_queue.remove(self)
        if is_new_slice := self not in _run_queue and not self._is_urgent:
            _run_queue.append(self)
        while True:
            self.raise_if_cancelled()
            if self._is_urgent or (_run_queue[0] is self and _are_cores_free()):
                break
            time.sleep(POLL_SECONDS)
            if _run_queue[0] is self and not _are_cores_free():
                self._claim_share_when_due()
        self._resumed_at = time.monotonic()
        if is_new_slice:
            self._slice_started_at = self._resumed_at

    def _claim_share_when_due(self) -> None:
        self._blocked_seconds += POLL_SECONDS
        is_awaited = any(task._waiters for task in _run_queue.copy())
        if self._blocked_seconds >= (BLOCKED_SECONDS_IF_AWAITED if is_awaited else BLOCKED_SECONDS):
            self._blocked_seconds = 0.0
            COMPUTE_THREAD.pause(SHARE_SECONDS)

    def yield_time_slice(self) -> None:
        """Leave the run queue before a wait, such as a download. The next `pause` rejoins it."""
        if self in _run_queue:
            _run_queue.remove(self)

    def run(self, work: Callable[["Task[T]"], None]) -> None:
        _thread_state.task = self
        try:
            with suppress(_Cancelled), foreground(self._is_urgent):
                self.pause()
                work(self)
        except Exception as error:
            if is_failure(error):
                log_failure("A background task failed", error)
            self.error = str(error) if isinstance(error, FrametalkError) else f"{error_summary(error)}."
        finally:
            self.yield_time_slice()
            self._ended_at = time.monotonic()
            self.ended.set()


class TaskQueue:
    """Holds a process's tasks by key. A key must include every setting that changes the task's result."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks: dict[Hashable, Task] = {}

    def running(self) -> list[Task]:
        with self._lock:
            return [task for task in self._tasks.values() if not task.ended.is_set()]

    def get(self, key: Hashable) -> Task | None:
        task = self._tasks.get(key)
        if task is None or task.is_stale:
            return None
        task.wanted_at = time.monotonic()
        return task

    def start(self, key: Hashable, task: Task[T], work: Callable[[Task[T]], None] | None) -> Task[T]:
        """Start the task and return it, or return the task that already has this key.

        If `work` is None, the task's result is already complete, and it is registered as ended.
        """
        with self._lock:
            if existing := self.get(key):
                return existing
            for old in [old for old, other in self._tasks.items() if other.ended.is_set()][:-MAX_ENDED_TASKS]:
                del self._tasks[old]
            self._tasks[key] = task
        if work:
            # The log takes the request's id from the context.
            run = partial(copy_context().run, task.run, work)
            threading.Thread(target=run, name="frametalk-task", daemon=True).start()
            atexit.unregister(self.close)
            atexit.register(self.close)  # a thread that is inside torch when Python exits aborts the process
        else:
            task.ended.set()
        return task

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self._tasks.pop(key, None)

    def close(self) -> None:
        running = self.running()
        for task in running:
            task.is_cancelled = True
        for task in running:
            task.ended.wait(5)  # with a timeout, because a download never pauses to notice the cancellation
        atexit.unregister(self.close)


def _are_cores_free() -> bool:
    return COMPUTE_THREAD.is_paused or not (_foreground_blocks or COMPUTE_THREAD.is_busy)


def pause() -> None:
    """Call `Task.pause` on the task that this thread is running. Outside a task, do nothing."""
    if task := getattr(_thread_state, "task", None):
        task.pause()


@contextmanager
def foreground(is_urgent: bool = True) -> Iterator[None]:
    """Pause the background tasks during work that a user is waiting for, outside the compute thread."""
    if is_urgent:
        _foreground_blocks.append(None)
    try:
        yield
    finally:
        if is_urgent:
            _foreground_blocks.pop()
