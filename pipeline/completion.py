"""Answering a conversation that the client keeps, and sends whole each time. Nothing is saved."""

import hashlib
import threading
import time
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import accumulate

from pipeline.chat import Chat, checked
from pipeline.conversation import Evidence, Message, Role, Upload
from pipeline.errors import ContextError, FrametalkError
from pipeline.events import Done, Event, Notice
from pipeline.planning.planner import Earlier, Planner
from pipeline.planning.retrieval import Awaited
from pipeline.settings import AnswerSettings
from pipeline.strings import well_formed

REMEMBERED = 1000  # answers
MOST_TOKEN_CHARACTERS = 50  # on average; beyond that, there is no need to tokenize megabytes to know


@dataclass(frozen=True)
class Said:
    role: Role
    text: str
    uploads: Sequence[Upload] = ()


class Completions:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        # What a stored turn has and a client cannot send back: the answer's own tokens, and what was looked
        # up for it. With them, the next prompt extends the cached one. By all that was said up to there.
        self._remembered: dict[bytes, tuple[tuple[int, ...], tuple[Evidence, ...]]] = {}
        self._lock = threading.Lock()

    def complete(
        self,
        owner: str,
        conversation: Sequence[Said],
        settings: AnswerSettings,
        stop: threading.Event,
        sources: Collection[Awaited] = (),
    ) -> Generator[Event, None, None]:
        """`sources` are where it may look things up. Ends with `Done`."""
        answerer, started = self._chat.answerer(), time.perf_counter()
        if not conversation or conversation[-1].role != "user":
            raise FrametalkError("The last message must be the user's.")
        if "speech" in sources and self._chat.settings.no_speech:
            raise FrametalkError("speech is not available: this server runs with --no-speech.")
        too_long = ContextError(
            f"These messages do not fit the model's context of {answerer.budget.context:,} tokens, "
            "an eighth of which is kept for the answer."
        )
        if sum(len(said.text) for said in conversation) > answerer.budget.context * MOST_TOKEN_CHARACTERS:
            raise too_long
        conversation = [replace(said, text=_tidy(said)) for said in conversation]
        *before, last = conversation
        keys = _keys(f"{owner} {sorted(sources)}", conversation)

        def planner(earlier: Earlier, said: Said) -> Planner:
            return Planner(self._chat.videos, answerer.budget, earlier, said.uploads, stop, lambda _: None)

        system = "\n\n".join(said.text for said in before if said.role == "system" and said.text)
        messages, uploads = [Message("system", system)] if system else [], list[Sequence[Upload]]()
        for said, key in zip(before, keys, strict=False):
            if said.role == "user":
                messages.append(planner(Earlier([], uploads), said).message(said.text))
                uploads.append(said.uploads)
            elif said.role == "assistant" and said.text:
                token_ids, evidence = self._remembered.get(key, ((), ()))
                if evidence:
                    messages[-1] = replace(messages[-1], evidence=evidence)
                messages.append(Message("assistant", said.text, token_ids=token_ids))

        plan = planner(Earlier(messages, uploads), last).looking_up(last.text, sources, wait_for=sources)
        if plan.is_compacted:  # the page says what went, but a client would never know
            raise too_long
        yield from map(Notice, plan.notices)
        with closing(answerer.answer(plan.messages, settings.with_seed(), stop, started)) as events:
            for event in events:
                if isinstance(event, Done) and event.finish != "stopped":
                    self._remember(
                        _next_key(keys[-1], Said("assistant", event.answer.strip())), event, plan.evidence
                    )
                yield event

    def _remember(self, key: bytes, done: Done, evidence: tuple[Evidence, ...]) -> None:
        with self._lock:
            self._remembered[key] = done.token_ids, evidence
            if len(self._remembered) > REMEMBERED:
                del self._remembered[next(iter(self._remembered))]


def _tidy(said: Said) -> str:
    return checked(said.text, said.uploads) if said.role == "user" else well_formed(said.text).strip()


def _keys(start: str, conversation: Sequence[Said]) -> list[bytes]:
    return list(accumulate(conversation, _next_key, initial=start.encode()))[1:]


def _next_key(key: bytes, said: Said) -> bytes:
    facts = key, said.role, said.text, [upload.sha256 for upload in said.uploads]
    return hashlib.sha256(repr(facts).encode()).digest()
