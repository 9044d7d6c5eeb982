"""Runs all engines on a single compute thread, so that the cores are never oversubscribed."""

import threading
from typing import Any, Protocol, TypeVar

RequestT = TypeVar("RequestT", contravariant=True)


class Stepper(Protocol[RequestT]):
    @property
    def has_work(self) -> bool: ...

    def submit(self, request: RequestT, /) -> None: ...

    def step(self) -> None:
        """Run one step. This must never raise: a failure is reported through the request that it affects."""


class ComputeThread:
    """Steps every engine that has work, round-robin. The thread starts with the first request."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._engines: list[Stepper[Any]] = []
        self._thread: threading.Thread | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._engines)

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
        for engine in engines:
            engine.step()


COMPUTE_THREAD = ComputeThread()
