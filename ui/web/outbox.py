"""Queues one tab's messages and answers them in order. A message sent during an answer waits its turn."""

import logging
import secrets
import threading
import time
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from operator import attrgetter

from pipeline import AnswerSettings, Chat, Event, FrametalkError, Notice, Progress, Showing, Text
from pipeline.conversation import Evidence, Shown, Upload
from pipeline.owner import Owner

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Work:
    """The state of an answer or a prefill, accumulated from the pipeline's events so far."""

    chat_id: str
    uploads: list[Upload]
    settings: AnswerSettings
    stop: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    media: tuple[Shown, ...] | None = None
    evidence: tuple[Evidence, ...] = ()
    turn_id: int | None = None  # set once the question is saved
    progress: Progress | None = None
    answer: str = ""
    notices: list[str] = field(default_factory=list)
    error: str = ""

    def apply(self, event: Event) -> None:
        match event:
            case Showing():
                self.media, self.evidence, self.turn_id = event.media, event.evidence, event.turn_id
                self.progress = None
            case Progress():
                self.progress = event
            case Text():
                self.answer, self.progress = self.answer + event.text, None
            case Notice():
                self.notices.append(event.text)

    def fail(self, error: Exception) -> None:
        self.error = str(error)
        if not isinstance(error, FrametalkError):
            log.error("Unexpected failure", exc_info=error)
            self.error = "Something went wrong; the server's log has the details."


@dataclass(eq=False)
class Outgoing(Work):
    text: str = ""
    replacing: int | None = None  # the id of the turn that this message retries or edits
    model_only: bool = False
    key: str = field(default_factory=lambda: secrets.token_hex(4))
    started: bool = False
    # ZeroGPU uses the sending request's context to decide whose quota to charge.
    context: Context = field(default_factory=copy_context)

    @property
    def is_live(self) -> bool:
        return self.started and not self.error

    def repeats(self, other: "Outgoing") -> bool:
        identity = attrgetter("replacing", "text", "uploads", "model_only")
        return bool(identity(self) == identity(other))


class Outbox:
    """A tab's message queue.

    A message is removed once its answer is saved. A failed message stays, so that its text is not lost.
    """

    def __init__(self, chat: Chat, owner: Owner) -> None:
        self._chat = chat
        self._owner = owner
        self._lock = threading.Lock()
        self._messages: list[Outgoing] = []
        self._running = False

    @property
    def is_busy(self) -> bool:
        return self._running

    def messages(self, chat_id: str | None = None) -> list[Outgoing]:
        with self._lock:
            return [message for message in self._messages if chat_id in (None, message.chat_id)]

    def send(self, message: Outgoing) -> None:
        """Queue a message. A retry or an edit goes to the front, and stops the answer in progress."""
        with self._lock:
            # Drop failed messages whose turns were saved. The page shows the saved turns instead.
            self._messages = [other for other in self._messages if not (other.error and other.turn_id)]
            if message.replacing is None:
                self._messages.append(message)
            else:
                if any(message.repeats(other) and not other.error for other in self._messages):
                    return  # This is a double click.
                for other in self._messages:
                    if other.started:
                        other.stop.set()
                self._messages.insert(0, message)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, daemon=True).start()

    def withdraw(self, key: str) -> Outgoing | None:
        """Take back a message that is waiting or has failed."""
        with self._lock:
            for message in self._messages:
                if message.key == key and (message.error or not message.started):
                    self._messages.remove(message)
                    message.ended.set()
                    return message
        return None

    def stop_answer(self) -> None:
        """Stop the answer in progress. The waiting messages are then answered as usual."""
        for message in self.messages():
            if message.started:
                message.stop.set()

    def stop_all(self) -> None:
        """Stop every message. Waiting messages are still saved, without an answer, and can be retried."""
        for message in self.messages():
            message.stop.set()

    def wait(self, chat_id: str | None = None) -> None:
        """Block until every stopped message is saved, which takes one engine step per message."""
        for message in self.messages(chat_id):
            if message.stop.is_set() and self._chat.model:
                message.ended.wait()

    def _run(self) -> None:
        while True:
            with self._lock:
                message = next((message for message in self._messages if not message.started), None)
                if message is None:
                    self._running = False
                    return
                # While the model loads or another tab is answering in this chat, the message keeps waiting
                # and can still be withdrawn.
                taken = self._chat.is_answering(message.chat_id, owner=self._owner)
                message.started = self._chat.model is not None and not taken
            if message.started:
                message.context.run(self._answer, message)
            else:
                time.sleep(0.1)

    def _answer(self, message: Outgoing) -> None:
        try:
            for event in self._chat.ask(
                message.text,
                message.uploads,
                chat_id=message.chat_id,
                settings=message.settings,
                replacing=message.replacing,
                owner=self._owner,
                stop=message.stop,
                on_progress=message.apply,
                model_only=message.model_only,
            ):
                message.apply(event)
        except Exception as error:
            message.fail(error)
        else:
            with self._lock:
                self._messages.remove(message)
        message.ended.set()
