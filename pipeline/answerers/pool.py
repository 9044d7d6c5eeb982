"""Candidates' models: loaded on demand, and dropped when another needs the memory."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil

from pipeline.chat import Chat
from pipeline.errors import FrametalkError
from pipeline.events import Progress, Report
from pipeline.review.candidates import Candidate
from pipeline.runtime.tasks import BUILDING
from pipeline.settings import AnswerSettings

if TYPE_CHECKING:
    from pipeline.answerers.engine import Answerer


def default_budget() -> int:
    return int(psutil.virtual_memory().total // 2)


class StoppedError(FrametalkError):
    def __init__(self) -> None:
        super().__init__("It was stopped.")


@dataclass
class _Slot:
    size: int
    users: int = 0
    answerer: "Answerer | None" = None


class Models:
    """With a budget, in bytes, they are kept beside the chat's own model. With none, one at a time."""

    def __init__(self, chat: Chat, budget: int | None) -> None:
        self._chat = chat
        self._budget = budget
        self._own_key = None if budget is None else Candidate("", chat.settings, AnswerSettings()).model_key()
        self._slots: dict[str, _Slot] = {}  # the least recently used first
        self._changed = threading.Condition()
        self._loading = threading.Lock()

    @contextmanager
    def using(self, candidate: Candidate, stop: threading.Event, report: Report) -> Iterator["Answerer"]:
        """Waits for as long as the memory is held by models that are in use."""
        key = candidate.model_key()
        if key == self._own_key:
            yield self._chat.answerer()
            return
        known = self._slots.get(key)
        slot = self._reserve(key, known.size if known else self._size(candidate), stop, report)
        try:
            if slot.answerer is None:
                with self._loading:
                    slot.answerer = slot.answerer or self._chat.home.load(candidate.settings, report)
            yield slot.answerer
        finally:
            with self._changed:
                slot.users -= 1
                self._changed.notify_all()

    def _size(self, candidate: Candidate) -> int:
        if self._budget is None:
            return 1
        if candidate.settings.backend == "remote" or self._chat.home.cluster:
            return 0
        with BUILDING:
            from pipeline.models.loading import memory_needed

            size = memory_needed(candidate.settings, self._chat.home.weights_cache)
        if size > self._budget:
            raise FrametalkError(
                f"{candidate.name} needs about {size // 10**6:,} MB, and --candidates-mb is "
                f"{self._budget // 10**6:,}."
            )
        return size

    def _reserve(self, key: str, size: int, stop: threading.Event, report: Report) -> _Slot:
        with self._changed:
            while key not in self._slots and not self._make_room(size):
                if stop.is_set():
                    raise StoppedError
                report(Progress("Waiting for memory"))
                self._changed.wait(0.2)
            self._slots[key] = slot = self._slots.pop(key, _Slot(size))
            slot.users += 1
            return slot

    def _make_room(self, size: int) -> bool:
        room = (self._budget or 1) - size
        if sum(slot.size for slot in self._slots.values() if slot.users) > room:
            return False
        while sum(slot.size for slot in self._slots.values()) > room:
            del self._slots[next(key for key, slot in self._slots.items() if not slot.users)]
            gc.collect()  # a model is in reference cycles
        return True
