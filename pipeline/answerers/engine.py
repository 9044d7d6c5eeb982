"""A conversation in, events out: by way of the engine, or of plain `generate`."""

import logging
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from queue import SimpleQueue
from typing import Protocol

from PIL import Image

from pipeline.conversation import Message, ModelIdentity, Shown
from pipeline.engine.answer import Answer
from pipeline.engine.detokenizer import speller
from pipeline.engine.disk_caches import DiskShelf
from pipeline.engine.encoder_cache import CachedFeatures, DiskEmbeddings
from pipeline.engine.engine import Engine
from pipeline.engine.job import Job
from pipeline.errors import ContextError, FrametalkError, UpstreamError, gist
from pipeline.events import Done, Event, Notice, Progress
from pipeline.families.chat_template import Template
from pipeline.models.model import Model
from pipeline.models.plain.model import PlainModel
from pipeline.planning.budget import Budget
from pipeline.runtime.compute_thread import WORKER
from pipeline.settings import AnswerSettings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureReader, Pictures
from pipeline.strings import count

log = logging.getLogger(__name__)


class Answerer(Protocol):
    """Its methods take messages that `budget.fit` has passed. Setting `stop` ends either one quickly."""

    identity: ModelIdentity
    budget: Budget

    def answer(
        self,
        messages: Sequence[Message],
        settings: AnswerSettings,
        stop: threading.Event,
        started: float,
        begun: Sequence[int] = (),
    ) -> Generator[Event, None, None]:
        """Ends with `Done`. A failure is raised after it, so that the caller has what was written so far.

        The time to the first token counts from `started`, a reading of `time.perf_counter`.
        A model that is run here starts its answer with the tokens in `begun`, to take over from another.
        """

    def prefill(self, messages: Sequence[Message], stop: threading.Event) -> Generator[Event, None, None]:
        """Fill the caches up to the end of the last media, whenever no question is being answered."""

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt, for people to read."""


def answerer_for(model: Model | PlainModel, pictures: Pictures, cache: MediaCache) -> Answerer:
    return (
        EngineAnswerer(model, pictures, cache) if isinstance(model, Model) else PlainAnswerer(model, pictures)
    )


class EngineAnswerer:
    def __init__(self, model: Model, pictures: Pictures, cache: MediaCache) -> None:
        self.identity = model.identity
        self.budget = Budget(model.family, model.context)
        self._model = model
        self._engine = Engine(model.decoder, DiskShelf(cache, model.key) if model.keeps_blocks else None)
        self._pictures = pictures
        self._cache = cache

    def answer(
        self,
        messages: Sequence[Message],
        settings: AnswerSettings,
        stop: threading.Event,
        started: float,
        begun: Sequence[int] = (),
    ) -> Generator[Event, None, None]:
        template = self._model.family.template
        if is_first(messages):
            yield from map(Notice, (*self._model.notices, *template.notices))
        yield from self._run(messages, stopping(settings, template), stop, started, begun, prefill_only=False)

    def prefill(self, messages: Sequence[Message], stop: threading.Event) -> Generator[Event, None, None]:
        return self._run(messages, AnswerSettings(), stop, time.perf_counter(), (), prefill_only=True)

    def render(self, messages: Sequence[Message]) -> str:
        return self._model.family.render(messages)

    def _run(
        self,
        messages: Sequence[Message],
        settings: AnswerSettings,
        stop: threading.Event,
        started: float,
        begun: Sequence[int],
        *,
        prefill_only: bool,
    ) -> Generator[Event, None, None]:
        family = self._model.family
        events: SimpleQueue[Event] = SimpleQueue()
        with closing(PictureReader(self._pictures)) as read:
            prompt = family.layout(messages, read)
            check_length(len(prompt), self._model.context)
            kept = DiskEmbeddings(self._cache, self._model.key, lambda text: events.put(Notice(text)))
            features = CachedFeatures(self._model, kept)
            answer = Answer(
                settings,
                max_tokens=0 if prefill_only else min(settings.max_tokens, self._model.context - len(prompt)),
                spell=speller(family.tokenizer.backend),
                end_tokens=family.end_tokens,
                emit=events.put,
                stop=stop,
                started=started,
                begun=begun,
            )
            WORKER.submit(
                self._engine, Job(prompt.through_media() if prefill_only else prompt, features, answer)
            )
            yield from _relay(answer, events, settings)


class PlainAnswerer:
    def __init__(self, model: PlainModel, pictures: Pictures) -> None:
        self.identity = model.identity
        self.budget = Budget(model.prompter, model.context)
        self._model = model
        self._pictures = pictures

    def answer(
        self,
        messages: Sequence[Message],
        settings: AnswerSettings,
        stop: threading.Event,
        started: float,
        begun: Sequence[int] = (),
    ) -> Generator[Event, None, None]:
        from pipeline.models.plain.runner import Request

        model = self._model
        settings = stopping(settings, model.prompter.template)
        if is_first(messages):
            cause = "has no adapter in Frametalk, so it runs" if model.is_fallback else "runs"
            yield Notice(
                f"This model {cause} through plain transformers. Follow-ups are slower: "
                "each one reads the whole chat and its files again."
            )
            yield from map(Notice, model.prompter.template.notices)

        pictures: dict[Shown, list[Image.Image]] = {}
        with closing(PictureReader(self._pictures)) as read:
            for shown in (shown for message in messages for shown in message.media):
                total, pictures[shown] = len(shown.times) or 1, []
                for number in range(total):
                    if stop.is_set():
                        yield Done(answer="", finish="stopped")
                        return
                    yield Progress("Opening", number + 1, total, shown.upload.name)
                    pictures[shown].append(read(shown, number))
        inputs = model.prompter.inputs(messages, pictures.__getitem__)

        check_length(length := inputs["input_ids"].shape[1], model.context)
        events: SimpleQueue[Event] = SimpleQueue()
        answer = Answer(
            settings,
            max_tokens=min(settings.max_tokens, model.context - length),
            spell=model.prompter.speller(),
            end_tokens=model.end_tokens,
            emit=events.put,
            stop=stop,
            started=started,
            begun=begun,
        )
        WORKER.submit(model.generator, Request(inputs, sum(map(len, pictures.values())), answer))
        pictures.clear()
        yield from _relay(answer, events, settings)

    def prefill(self, messages: Sequence[Message], stop: threading.Event) -> Generator[Event, None, None]:
        yield from ()  # there is no cache to fill

    def render(self, messages: Sequence[Message]) -> str:
        return self._model.prompter.render(messages)


def is_first(messages: Sequence[Message]) -> bool:
    return not any(message.role == "assistant" for message in messages)


def stopping(settings: AnswerSettings, template: Template) -> AnswerSettings:
    return settings.model_copy(update={"stop": (*settings.stop, *template.stops)})


def check_length(tokens: int, context: int) -> None:
    """The budget had only estimates."""
    if tokens >= context:
        raise ContextError(
            f"This chat needs {tokens:,} tokens and the model has room for {context:,}; "
            "start a new one, or attach fewer files."
        )


def _relay(
    answer: Answer, events: SimpleQueue[Event], settings: AnswerSettings
) -> Generator[Event, None, None]:
    """The worker's events, on the caller's thread. When this ends, the worker has let go of the request."""
    try:
        while not isinstance(event := events.get(), Done):
            yield event
    finally:
        answer.cancel()
        answer.finished.wait()
    yield from ending(answer, event, settings)


def ending(answer: Answer, done: Done, settings: AnswerSettings) -> Generator[Event, None, None]:
    if done.finish == "length":
        cause = "the end of the context" if answer.max_tokens < settings.max_tokens else "its limit"
        yield Notice(f"The answer was cut off at {cause}, {count(answer.max_tokens, 'token')}.")
    yield done
    if isinstance(answer.error, FrametalkError):
        raise answer.error
    if answer.error:
        log.debug("A request failed", exc_info=answer.error)
        raise UpstreamError(f"The model could not answer: {gist(answer.error)}.") from answer.error
