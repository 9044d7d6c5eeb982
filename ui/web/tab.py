"""Holds the server-side state of one browser tab, which is the prefill of its draft's files."""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from pipeline import AnswerSettings, Chat
from pipeline.conversation import Upload
from pipeline.owner import Owner
from ui.web.outbox import Outbox, Work


class Tab:
    """One open page. Which chat it shows is not here, because each of its requests says so.

    Nor is the draft's text, which stays in the browser until it is sent.
    """

    def __init__(self, chat: Chat, owner: Owner, tab_id: str, is_closed: bool = False) -> None:
        self.id = tab_id
        self.owner = owner
        self.seen_at = time.monotonic()
        self.is_closed = is_closed
        self.draft_prefill: Work | None = None  # the prefill of the files that are attached but not yet sent
        self._chat = chat
        self._prefills: list[Work] = []  # the current prefill, and stopped ones that have not ended yet

    @property
    def in_flight(self) -> int:
        return sum(not work.ended.is_set() for work in self._prefills)

    def start_prefill(self, outbox: Outbox, uploads: list[Upload], settings: AnswerSettings) -> None:
        """Start to encode and prefill the draft's files while the user types the question."""
        self.stop_prefill()
        if uploads and not self.is_closed:
            self.draft_prefill = work = Work(outbox.chat_id, uploads, settings)
            self._prefills = [each for each in (*self._prefills, work) if not each.ended.is_set()]
            threading.Thread(
                target=copy_context().run, args=(self._prefill, work, outbox), daemon=True
            ).start()

    def stop_prefill(self) -> None:
        work, self.draft_prefill = self.draft_prefill, None
        if work:
            work.stop.set()

    def wait_for_prefills(self) -> None:
        for work in self._prefills:
            work.ended.wait()

    def _prefill(self, work: Work, outbox: Outbox) -> None:
        watch = partial(
            self._chat.watch,
            work.uploads,
            chat_id=work.chat_id,
            settings=work.settings,
            owner=self.owner,
            stop=work.stop,
            on_progress=work.apply,
        )
        try:
            if not _wait_until(lambda: self._chat.model is not None, work.stop):
                return
            if outbox.is_busy:
                # Show the frames now. They cannot be prefilled until the preceding answer is finished.
                work.apply(next(watch()))
            if _wait_until(lambda: not outbox.is_busy, work.stop):
                for event in watch():
                    work.apply(event)
        except Exception as error:
            work.fail(error)
        finally:
            work.progress = None
            work.ended.set()


def _wait_until(condition: Callable[[], bool], stop: threading.Event) -> bool:
    while not condition() and not stop.wait(0.1):
        pass
    return not stop.is_set()
