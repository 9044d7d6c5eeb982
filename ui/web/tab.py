"""Holds the server-side state of one browser tab: its chat, its running work and its actions."""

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
    """One open page. Actions call its methods one at a time, in click order.

    The draft's text is not here, because it stays in the browser until it is sent.
    """

    def __init__(self, chat: Chat, services: Services, owner: Owner) -> None:
        self.chat = chat
        self.owner = owner
        self.history = chat.history(owner)
        self.feedback = ChatFeedback(services, owner)
        self.outbox = Outbox(chat, owner)
        self.chat_id = chat.new_id()
        self.actions = 0  # counts the actions; the view reloads the saved turns when it changes
        self.draft_prefill: Work | None = None  # the prefill of the files that are attached but not yet sent
        self._prefills: list[Work] = []  # the current prefill, and stopped ones that have not ended yet

    @property
    def is_busy(self) -> bool:
        is_prefilling = self.draft_prefill and not self.draft_prefill.ended.is_set()
        return bool(
            is_prefilling or self.outbox.is_busy or self.chat.is_answering(self.chat_id, owner=self.owner)
        )

    @property
    def in_flight(self) -> int:
        return sum(not work.ended.is_set() for work in (*self.outbox.messages(), *self._prefills))

    def stop_all(self) -> None:
        self.outbox.stop_all()
        self._stop_prefill()

    def wait_until_stopped(self) -> None:
        """Wait until all stopped work has ended and its answers are saved."""
        self._wait_for_prefills()
        self.outbox.wait()

    def open(self, chat_id: str) -> None:
        """Switch to a saved chat. An unknown id starts a new chat."""
        if chat_id != self.chat_id:
            self.stop_all()
            known = self.outbox.messages(chat_id) or self.history.turns(chat_id)
            self.chat_id = chat_id if known else self.chat.new_id()

    def attach(self, uploads: list[Upload], settings: AnswerSettings) -> None:
        """Start to encode and prefill the draft's files while the user types the question."""
        self._stop_prefill()
        if uploads:
            self.draft_prefill = Work(self.chat_id, uploads, settings)
            self._prefills = [
                work for work in (*self._prefills, self.draft_prefill) if not work.ended.is_set()
            ]
            threading.Thread(target=self._prefill, args=(self.draft_prefill,), daemon=True).start()

    def detach(self, uploads: list[Upload]) -> None:
        self._stop_prefill()
        self._wait_for_prefills()  # Otherwise a prefill could cache a frame of a deleted file.
        waiting = {upload for message in self.outbox.messages() for upload in message.uploads}
        self.history.detach(upload for upload in uploads if upload not in waiting)

    def send(self, text: str, uploads: list[Upload], settings: AnswerSettings, replacing: int | None) -> None:
        prefill = self.draft_prefill
        self._stop_prefill()
        message = Outgoing(self.chat_id, uploads, settings, text=text, replacing=replacing)
        if prefill and prefill.uploads == uploads:
            message.media = prefill.media  # This keeps the filmstrip on the page while the message waits.
        self.outbox.send(message)

    def retry(self, turn_id: int, settings: AnswerSettings, model_only: bool) -> None:
        if turn := self.turn(turn_id):
            self.outbox.send(
                Outgoing(
                    self.chat_id,
                    turn.uploads,
                    settings,
                    text=turn.question,
                    replacing=turn_id,
                    model_only=model_only,
                )
            )

    def undo(self, turn_id: int) -> Turn | None:
        """Remove the turn and return it. Return None if it is not the chat's last turn."""
        if [turn.id for turn in self.history.turns(self.chat_id)[-1:]] != [turn_id]:
            return None
        self.outbox.stop_answer()  # An answer in progress is discarded when its turn is found to be gone.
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

    def turns_through(self, turn_id: int) -> list[Turn]:
        turns = [turn for turn in self.history.turns(self.chat_id) if turn.id <= turn_id]
        if [turn.id for turn in turns[-1:]] != [turn_id]:
            raise NotFoundError("That message is no longer in the chat.")
        return turns

    def rate(self, turn_id: int, **changes: Any) -> None:
        verdict = self.feedback.ratings().get(turn_id, Verdict())
        self.feedback.rate(self.turns_through(turn_id), replace(verdict, **changes))

    def _stop_prefill(self) -> None:
        work, self.draft_prefill = self.draft_prefill, None
        if work:
            work.stop.set()

    def _wait_for_prefills(self) -> None:
        for work in self._prefills:
            work.ended.wait()

    def _prefill(self, work: Work) -> None:
        watch = partial(
            self.chat.watch,
            work.uploads,
            chat_id=work.chat_id,
            settings=work.settings,
            owner=self.owner,
            stop=work.stop,
            on_progress=work.apply,
        )
        try:
            if not _wait_until(lambda: self.chat.model is not None, work.stop):
                return
            if self.outbox.is_busy:
                # Show the frames now. They cannot be prefilled until the preceding answer is finished.
                work.apply(next(watch()))
            if _wait_until(lambda: not self.outbox.is_busy, work.stop):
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
