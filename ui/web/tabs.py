"""Keeps track of all open tabs, and performs the actions that they send."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from pipeline import AnswerSettings, Chat, FrametalkError, Progress
from pipeline.conversation import Upload
from pipeline.owner import Owner
from pipeline.review.records import MAX_NOTE_CHARACTERS
from pipeline.services import Services
from pipeline.settings import describe_setting_error
from ui.server.limits import BUSY
from ui.server.policy import Policy
from ui.web.tab import Tab
from ui.web.view import file_state

# Guests cannot use these actions, because they store copies that would not expire with the chat.
REVIEW_ACTIONS = ("rate", "note", "collect")
GUEST_MAX_TOKENS = 1024  # the cap on a guest's max_tokens


class Action(BaseModel):
    """An action from the page. It names its tab and chat, so an open page survives a server restart."""

    name: (
        Literal[
            "open",
            "attach",
            "detach",
            "send",
            "stop",
            "retry",
            "edit",
            "undo",
            "withdraw",
            "rename",
            "delete",
        ]
        | Literal["rate", "note", "collect"]
    )
    tab: str = Field(max_length=64)
    chat: str = Field(pattern=r"^([0-9a-f]{16})?$")
    target: str = ""  # a chat id, a waiting message's key, a rating ("up" or "down"), or a suite name
    turn: int | None = None
    text: str = ""
    # This is a note on an answer. For "collect", it is the expected answer.
    note: str = Field(default="", max_length=MAX_NOTE_CHARACTERS)
    files: list[str] = []
    settings: dict[str, Any] = {}


class Tabs:
    def __init__(self, chat: Chat, services: Services, policy: Policy) -> None:
        self.chat = chat
        self.policy = policy
        self.loading = Progress("Starting")
        self._services = services
        self._lock = threading.Lock()
        self._tabs: dict[tuple[Owner, str], Tab] = {}

    def get(self, owner: Owner, tab_id: str) -> Tab:
        with self._lock:
            if (owner, tab_id) not in self._tabs:
                self._tabs[owner, tab_id] = Tab(self.chat, self._services, owner)
            return self._tabs[owner, tab_id]

    def close(self, owner: Owner, tab_id: str) -> None:
        with self._lock:
            tab = self._tabs.pop((owner, tab_id), None)
        if tab:
            tab.stop_all()

    def close_all(self) -> None:
        with self._lock:
            tabs = list(self._tabs.values())
        for tab in tabs:
            tab.stop_all()
        for tab in tabs:
            tab.wait_until_stopped()

    def act(self, owner: Owner, payload: object) -> dict[str, object]:
        """Perform an action. Return the open chat's id and any draft to restore, or else an error."""
        try:
            action = Action.model_validate(payload)
            tab = self.get(owner, action.tab)
            if action.chat and action.name != "open":
                tab.chat_id = action.chat
            if action.name in ("send", "retry", "attach"):
                self._check_capacity(owner)
            if owner.is_guest and action.name in REVIEW_ACTIONS:
                raise FrametalkError("Reviews are for this server's owner.")
            returned = _perform(tab, action)
            tab.actions += 1
        except ValidationError as error:
            return {"error": describe_setting_error(error)}
        except FrametalkError as error:
            return {"error": str(error)}
        draft = returned and {"text": returned.text, "files": [file_state(file) for file in returned.uploads]}
        return {"chat": tab.chat_id, "draft": draft}

    def _check_capacity(self, owner: Owner) -> None:
        with self._lock:
            in_flight = [(tab.owner, tab.in_flight) for tab in self._tabs.values()]
        owner_count = sum(number for tab_owner, number in in_flight if tab_owner == owner)
        if (
            owner_count >= self.policy.visitor_queue
            or sum(number for _, number in in_flight) >= self.policy.queue
        ):
            raise FrametalkError(BUSY)


@dataclass(frozen=True)
class Draft:
    text: str
    uploads: list[Upload]


def _settings(action: Action, owner: Owner) -> AnswerSettings:
    settings = AnswerSettings(**action.settings)
    is_too_long = owner.is_guest and settings.max_tokens > GUEST_MAX_TOKENS
    return settings.model_copy(update={"max_tokens": GUEST_MAX_TOKENS}) if is_too_long else settings


def _perform(tab: Tab, action: Action) -> Draft | None:
    uploads = [tab.history.upload(upload_id) for upload_id in action.files]
    settings = partial(_settings, action, tab.owner)
    match action.name:
        case "open":
            tab.open(action.target)
            return Draft("", uploads) if uploads else None
        case "attach":
            tab.attach(uploads, settings())
        case "detach":
            tab.detach(uploads)
        case "send":
            tab.send(action.text, uploads, settings(), action.turn)
        case "stop":
            tab.outbox.stop_answer()
        case "retry" if action.turn:
            tab.retry(action.turn, settings(), model_only=action.target == "model")
        case "edit" if action.turn and (turn := tab.turn(action.turn)):
            return Draft(turn.question, turn.uploads)
        case "undo" if action.turn and (turn := tab.undo(action.turn)):
            return Draft(turn.question, turn.uploads)
        case "withdraw" if message := tab.outbox.withdraw(action.target):
            return Draft(message.text, message.uploads)
        case "rename":
            tab.history.rename(action.target, action.text)
        case "delete":
            tab.delete(action.target)
        case "rate" if action.turn:
            tab.rate(action.turn, choice={"up": "first", "down": "bad"}.get(action.target))
        case "note" if action.turn:
            tab.rate(action.turn, note=action.note)
        case "collect" if action.turn:
            tab.feedback.collect(tab.turns_through(action.turn), action.target, action.text, action.note)
    return None
