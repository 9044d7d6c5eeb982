"""One open page: which chat it shows, the work that it has started, and what its controls do."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pipeline import AnswerSettings, Chat
from pipeline.conversation import Upload
from pipeline.errors import NotFoundError
from pipeline.events import Turn
from pipeline.owner import Owner
from pipeline.review.feedback import ChatFeedback
from pipeline.review.records import Verdict
from pipeline.services import Services
from ui.web.outbox import Outbox, Outgoing, Work


class Tab:
    """Its methods come one at a time, in the order of the clicks. The draft's text lives in the browser."""

    def __init__(self, chat: Chat, services: Services, owner: Owner) -> None:
        self.chat = chat
        self.owner = owner
        self.history = chat.history(owner)
        self.feedback = ChatFeedback(services, owner)
        self.outbox = Outbox(chat, owner)
        self.chat_id = chat.new_id()
        self.actions = 0  # how many there have been; after each, what is saved may differ
        self.watching: Work | None = None  # the files that are attached but not yet sent
        self._watches: list[Work] = []  # that one, and stopped ones that have not ended yet

    @property
    def is_busy(self) -> bool:
        watching = self.watching and not self.watching.ended.is_set()
        return bool(watching or self.outbox.is_busy or self.chat.is_answering(self.chat_id, owner=self.owner))

    @property
    def under_way(self) -> int:
        return sum(not work.ended.is_set() for work in (*self.outbox.messages(), *self._watches))

    def stop_all(self) -> None:
        self.outbox.stop_all()
        self._stop_watching()

    def settle(self) -> None:
        """Wait for what has been stopped to end, and its answers to be saved."""
        self._wait_for_watches()
        self.outbox.wait()

    def open(self, chat_id: str) -> None:
        """Show a saved chat; any other id starts a new one."""
        if chat_id != self.chat_id:
            self.stop_all()
            known = self.outbox.messages(chat_id) or self.history.turns(chat_id)
            self.chat_id = chat_id if known else self.chat.new_id()

    def attach(self, uploads: list[Upload], settings: AnswerSettings) -> None:
        """Start on the draft's files, while the question is being typed."""
        self._stop_watching()
        if uploads:
            self.watching = Work(self.chat_id, uploads, settings)
            self._watches = [work for work in (*self._watches, self.watching) if not work.ended.is_set()]
            threading.Thread(target=self._watch, args=(self.watching,), daemon=True).start()

    def detach(self, uploads: list[Upload]) -> None:
        self._stop_watching()
        self._wait_for_watches()  # or one might cache a frame of a file that is gone
        waiting = {upload for message in self.outbox.messages() for upload in message.uploads}
        self.history.detach(upload for upload in uploads if upload not in waiting)

    def send(self, text: str, uploads: list[Upload], settings: AnswerSettings, replacing: int | None) -> None:
        watched = self.watching
        self._stop_watching()
        message = Outgoing(self.chat_id, uploads, settings, text=text, replacing=replacing)
        if watched and watched.uploads == uploads:
            message.media = watched.media  # keeps the filmstrip on the page while the message waits
        self.outbox.send(message)

    def retry(self, turn_id: int, settings: AnswerSettings) -> None:
        if turn := self.turn(turn_id):
            self.outbox.send(
                Outgoing(self.chat_id, turn.uploads, settings, text=turn.question, replacing=turn_id)
            )

    def undo(self, turn_id: int) -> Turn | None:
        """Remove the last turn, if that is still the one whose button was pressed."""
        if [turn.id for turn in self.history.turns(self.chat_id)[-1:]] != [turn_id]:
            return None
        self.outbox.stop_answer()  # its answer is dropped when it finds the turn gone
        return self.history.undo(self.chat_id)

    def delete(self, chat_id: str) -> None:
        unsent = [self.outbox.withdraw(message.key) for message in self.outbox.messages(chat_id)]
        if chat_id == self.chat_id:
            self.open("")
        self.outbox.wait(chat_id)
        self.history.delete(chat_id)
        self.history.detach(upload for message in unsent if message for upload in message.uploads)

    def turn(self, turn_id: int) -> Turn | None:
        return next((turn for turn in self.history.turns(self.chat_id) if turn.id == turn_id), None)

    def through(self, turn_id: int) -> list[Turn]:
        turns = [turn for turn in self.history.turns(self.chat_id) if turn.id <= turn_id]
        if [turn.id for turn in turns[-1:]] != [turn_id]:
            raise NotFoundError("That message is no longer in the chat.")
        return turns

    def rate(self, turn_id: int, **changes: Any) -> None:
        verdict = self.feedback.ratings().get(turn_id, Verdict())
        self.feedback.rate(self.through(turn_id), replace(verdict, **changes))

    def _stop_watching(self) -> None:
        work, self.watching = self.watching, None
        if work:
            work.stop.set()

    def _wait_for_watches(self) -> None:
        for work in self._watches:
            work.ended.wait()

    def _watch(self, work: Work) -> None:
        watch = partial(
            self.chat.watch,
            work.uploads,
            chat_id=work.chat_id,
            settings=work.settings,
            owner=self.owner,
            stop=work.stop,
            on_progress=work.absorb,
        )
        try:
            if not _wait_until(lambda: self.chat.model is not None, work.stop):
                return
            if self.outbox.is_busy:
                # Show the frames now. They can be prefilled only once the answer before them is known.
                work.absorb(next(watch()))
            if _wait_until(lambda: not self.outbox.is_busy, work.stop):
                for event in watch():
                    work.absorb(event)
        except Exception as error:
            work.fail(error)
        finally:
            work.progress = None
            work.ended.set()


def _wait_until(condition: Callable[[], bool], stop: threading.Event) -> bool:
    while not condition() and not stop.wait(0.1):
        pass
    return not stop.is_set()
