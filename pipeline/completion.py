"""Stateless chat completions: the client sends the whole conversation each time, and nothing is saved."""

import hashlib
import threading
import time
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from cachetools import FIFOCache

from pipeline.chat import Chat
from pipeline.conversation import Evidence, Message, Role, Upload
from pipeline.errors import ContextLengthError, FrametalkError
from pipeline.events import Event
from pipeline.evidence.source import SourceName
from pipeline.owner import Owner
from pipeline.planning.planner import Conversation
from pipeline.settings import AnswerSettings
from pipeline.strings import well_formed
from pipeline.turn import TurnRequest, clean_question

MAX_REMEMBERED_ANSWERS = 1000
MAX_CHARACTERS_PER_TOKEN = 50  # on average; longer text cannot fit, so it is refused without being tokenized


@dataclass(frozen=True)
class ClientMessage:
    role: Role
    text: str
    uploads: Sequence[Upload] = ()


class Completions:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        # A client cannot send back an answer's token ids or its evidence, but the prefix cache needs both
        # to match the next prompt. So they are kept here, keyed by the hash of the conversation so far.
        self._remembered = FIFOCache[bytes, tuple[tuple[int, ...], tuple[Evidence, ...]]](
            MAX_REMEMBERED_ANSWERS
        )
        self._lock = threading.Lock()

    def complete(
        self,
        owner: Owner,
        messages: Sequence[ClientMessage],
        settings: AnswerSettings,
        stop: threading.Event,
        sources: Collection[SourceName] = (),
    ) -> Generator[Event, None, None]:
        """Stream the answer to the last message, ending with `Done`.

        Evidence is retrieved only from `sources`, whose tracks are finished before the answer starts.
        """
        runner, started = self._chat.runner(), time.perf_counter()
        if not messages or messages[-1].role != "user":
            raise FrametalkError("The last message must be the user's.")
        for name in sources:
            if option := runner.catalog.sources[name].disabled_by:
                raise FrametalkError(f"{name} is not available: this server runs with {option}.")
        too_long = ContextLengthError(
            f"These messages do not fit the model's context of {runner.answerer.context:,} tokens, "
            "an eighth of which is kept for the answer."
        )
        if (
            sum(len(message.text) for message in messages)
            > runner.answerer.context * MAX_CHARACTERS_PER_TOKEN
        ):
            raise too_long
        messages = [replace(message, text=_clean_text(message)) for message in messages]
        keys = _keys(f"{owner} {sorted(sources)}", messages)

        def request_for(message: ClientMessage, earlier: Conversation) -> TurnRequest:
            detail = self._chat.settings.detail
            return TurnRequest(
                message.text,
                message.uploads,
                earlier,
                settings,
                detail,
                sources,
                wait_for=sources,
                visitor=str(owner),
            )

        earlier = self._conversation(
            messages[:-1], keys, lambda *arguments: runner.message(request_for(*arguments), stop)
        )
        turn = runner.plan(request_for(messages[-1], earlier), stop, lambda progress: None)
        if turn.plan.is_compacted:  # the page says what was left out, but a client would never know
            raise too_long
        yield from turn.stream(started)
        if turn.done.finish != "stopped":
            key = _next_key(keys[-1], ClientMessage("assistant", turn.done.answer.strip()))
            with self._lock:
                self._remembered[key] = turn.done.token_ids, turn.plan.evidence
        yield turn.done

    def _conversation(
        self,
        sent: Sequence[ClientMessage],
        keys: Sequence[bytes],
        plan_message: Callable[[ClientMessage, Conversation], Message],
    ) -> Conversation:
        """Rebuild the earlier turns as the model saw them."""
        system = "\n\n".join(message.text for message in sent if message.role == "system" and message.text)
        messages = [Message("system", system)] if system else []
        uploads: list[Sequence[Upload]] = []
        for message, key in zip(sent, keys, strict=False):
            if message.role == "user":
                messages.append(plan_message(message, Conversation(uploads=uploads)))
                uploads.append(message.uploads)
            elif message.role == "assistant" and message.text:
                with self._lock:
                    token_ids, evidence = self._remembered.get(key, ((), ()))
                if evidence:
                    messages[-1] = replace(messages[-1], evidence=evidence)
                messages.append(Message("assistant", message.text, token_ids=token_ids))
        return Conversation(messages, uploads)


def _clean_text(message: ClientMessage) -> str:
    if message.role == "user":
        return clean_question(message.text, message.uploads)
    return well_formed(message.text).strip()


def _keys(salt: str, messages: Sequence[ClientMessage]) -> list[bytes]:
    """Return, for each message, the hash of the conversation up to and including it."""
    return list(accumulate(messages, _next_key, initial=salt.encode()))[1:]


def _next_key(key: bytes, message: ClientMessage) -> bytes:
    fields = key, message.role, message.text, [upload.sha256 for upload in message.uploads]
    return hashlib.sha256(repr(fields).encode()).digest()
