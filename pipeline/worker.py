"""The one thread that computes, so that the cores are never oversubscribed."""

import threading

from pipeline.engine.engine import Engine
from pipeline.engine.job import Job


class Worker:
    """Steps every engine that has work, in turn. The thread starts with the first job."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._engines: list[Engine] = []
        self._thread: threading.Thread | None = None

    def submit(self, engine: Engine, job: Job) -> None:
        with self._changed:
            engine.submit(job)
            if engine not in self._engines:
                self._engines.append(engine)
            if self._thread is None or not self._thread.is_alive():
                self._thread = threading.Thread(target=self._run, name="frametalk-worker", daemon=True)
                self._thread.start()
            self._changed.notify()

    def _run(self) -> None:
        while True:
            self._step_all()

    def _step_all(self) -> None:
        # A function of its own, so that no local keeps a closed model alive while the thread waits.
        with self._changed:
            self._engines = [engine for engine in self._engines if engine.has_work]
            self._changed.wait_for(lambda: self._engines)
            engines = list(self._engines)
        for engine in engines:
            engine.step()


WORKER = Worker()
