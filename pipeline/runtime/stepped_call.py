"""Runs a library's own loop one step at a time, as if it were a generator."""

import threading
from collections.abc import Callable


class SteppedCall:
    """Runs `function` on its own thread, but only while another thread is waiting in `step`."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.has_returned = False
        self._may_run, self._has_paused = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=(function,), name="frametalk-stepped", daemon=True).start()

    def step(self) -> None:
        """Let the function run until it calls `pause` or returns."""
        self._may_run.release()
        self._has_paused.acquire()

    def pause(self) -> None:
        """End the current step. Only the function may call this."""
        self._has_paused.release()
        self._may_run.acquire()

    def _run(self, function: Callable[[], None]) -> None:
        self._may_run.acquire()
        try:
            function()
        finally:
            self.has_returned = True
            self._has_paused.release()
