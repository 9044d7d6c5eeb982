"""Runs all engines on a single compute thread, so that the cores are never oversubscribed."""

import math
import threading
import time
from typing import Any, Protocol, TypeVar

RequestT = TypeVar("RequestT", contravariant=True)

POLL_SECONDS = 0.005


class Stepper(Protocol[RequestT]):
    @property
    def has_work(self) -> bool: ...

    def submit(self, request: RequestT, /) -> None: ...

    def step(self) -> bool:
        """Run one step, and return False if there was only waiting to do.

        This must never raise: a failure is reported through the request that it affects.
        """


class ComputeThread:
    """Steps every engine that has work, round-robin. The thread starts with the first request."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._engines: list[Stepper[Any]] = []
        self._thread: threading.Thread | None = None
        self._stepping = threading.Lock()
        self._paused_until = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self._engines)

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    def pause(self, seconds: float) -> None:
        """Wait for the current step to end, and start no other for that long."""
        self._paused_until = math.inf
        with self._stepping:
            self._paused_until = time.monotonic() + seconds

    def submit(self, engine: Stepper[RequestT], request: RequestT) -> None:
        with self._changed:
            engine.submit(request)
            if engine not in self._engines:
                self._engines.append(engine)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="frametalk-compute", daemon=True)
                self._thread.start()
            self._changed.notify()

    def _run(self) -> None:
        while True:
            self._step_all()

    def _step_all(self) -> None:
        # This is a separate function so that no local variable keeps an evicted model alive during the wait.
        with self._changed:
            self._engines = [engine for engine in self._engines if engine.has_work]
            self._changed.wait_for(lambda: self._engines)
            engines = list(self._engines)
        with self._stepping:
            have_computed = [engine.step() for engine in engines if not self.is_paused]
        if not any(have_computed):
            time.sleep(POLL_SECONDS)


COMPUTE_THREAD = ComputeThread()
