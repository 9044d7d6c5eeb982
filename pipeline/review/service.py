"""The candidates that one process may run, and the runs that it has in the background."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pipeline.answerers.pool import Models
from pipeline.chat import Chat
from pipeline.errors import FrametalkError, gist
from pipeline.events import Report
from pipeline.evidence.catalog import Videos
from pipeline.review.asking import Asker
from pipeline.review.candidates import Candidate
from pipeline.review.review import Review
from pipeline.review.runs import Run

log = logging.getLogger(__name__)


class Workbench:
    """`budget` is as for `Models`."""

    def __init__(self, chat: Chat, candidates: Sequence[Candidate] = (), budget: int | None = None) -> None:
        self.chat = chat
        self.home = home = chat.home
        self.candidates = {candidate.name: candidate for candidate in candidates}
        self.runs: dict[str, Run] = {}  # each review's latest
        self._models = Models(chat, budget)
        self._videos = {c.name: Videos(c.settings, home.pictures, home.media_cache) for c in candidates}
        self._threads: dict[str, threading.Thread] = {}
        self._starting = threading.Lock()
        self._one_at_a_time = threading.Lock()

    def named(self, names: Sequence[str]) -> list[Candidate]:
        """The only way from a visitor's request to a model."""
        if unknown := [name for name in names if name not in self.candidates]:
            raise FrametalkError(f"This server has no candidate called {unknown[0]!r:.80}.")
        if not names or len(set(names)) < len(names):
            raise FrametalkError("Choose candidates, each once.")
        return [self.candidates[name] for name in names]

    @contextmanager
    def using(self, candidate: Candidate, stop: threading.Event, report: Report) -> Iterator[Asker]:
        with self._models.using(candidate, stop, report) as answerer:
            yield Asker(candidate, answerer, self._videos[candidate.name], stop)

    def is_running(self, review: Review) -> bool:
        thread = self._threads.get(review.id)
        return bool(thread and thread.is_alive())

    def start(self, review: Review, candidates: Sequence[Candidate]) -> None:
        with self._starting:
            if not self.is_running(review):
                self.runs[review.id] = run = Run(review, candidates)
                self._threads[review.id] = threading.Thread(target=self._work, args=(run,), daemon=True)
                self._threads[review.id].start()

    def stop(self, review: Review) -> None:
        """Once this returns, nothing more is saved."""
        if run := self.runs.get(review.id):
            run.stop.set()
            self._threads[review.id].join(5)  # not for a model that is loading

    def close(self) -> None:
        for run in list(self.runs.values()):
            self.stop(run.review)
        for videos in self._videos.values():
            videos.tasks.close()

    def _work(self, run: Run) -> None:
        while not self._one_at_a_time.acquire(timeout=0.2):
            if run.stop.is_set():
                return
        try:
            run.work(self.using)
        except Exception as error:
            log.exception("A run failed")
            run.errors.append(f"The run failed: {gist(error)}.")
        finally:
            self._one_at_a_time.release()
