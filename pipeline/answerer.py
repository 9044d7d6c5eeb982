"""A conversation in, events out, by way of the engine."""

import logging
import threading
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from queue import SimpleQueue
from typing import TYPE_CHECKING

from pipeline.budget import Budget
from pipeline.conversation import Message, ModelIdentity
from pipeline.engine.engine import Engine
from pipeline.engine.job import Job
from pipeline.errors import FrametalkError, gist
from pipeline.events import Done, Event, Notice
from pipeline.features import CachedFeatures
from pipeline.media.pictures import PictureReader, Pictures
from pipeline.settings import AnswerSettings
from pipeline.store.media_cache import MediaCache
from pipeline.text import count
from pipeline.worker import WORKER

if TYPE_CHECKING:
    from pipeline.model import Model

log = logging.getLogger(__name__)


class EngineAnswerer:
    """Its methods take messages that `budget.fit` has passed. Setting `stop` ends either within one step."""

    def __init__(self, model: "Model", pictures: Pictures, cache: MediaCache) -> None:
        self.identity: ModelIdentity = model.identity
        self.budget = Budget(model.family, model.context)
        self._model = model
        self._engine = Engine(model.decoder)
        self._pictures = pictures
        self._cache = cache

    def answer(
        self, messages: Sequence[Message], settings: AnswerSettings, stop: threading.Event, started: float
    ) -> Generator[Event, None, None]:
        """Ends with `Done`. A failure is raised after it, so that the caller has what was written so far.

        The time to the first token counts from `started`, a reading of `time.perf_counter`.
        """
        return self._run(messages, settings, stop, started, prefill_only=False)

    def prefill(self, messages: Sequence[Message], stop: threading.Event) -> Generator[Event, None, None]:
        """Fill the caches up to the end of the last media, whenever no question is being answered."""
        return self._run(messages, AnswerSettings(), stop, time.perf_counter(), prefill_only=True)

    def _run(
        self,
        messages: Sequence[Message],
        settings: AnswerSettings,
        stop: threading.Event,
        started: float,
        *,
        prefill_only: bool,
    ) -> Generator[Event, None, None]:
        family = self._model.family
        events: SimpleQueue[Event] = SimpleQueue()
        with closing(PictureReader(self._pictures)) as read:
            prompt = family.layout(messages, read)
            room = self._model.context - len(prompt)
            job = Job(
                prompt.through_media() if prefill_only else prompt,
                settings,
                max_tokens=0 if prefill_only else min(settings.max_tokens, room),
                features=CachedFeatures(
                    self._model.vision, self.identity, self._cache, lambda text: events.put(Notice(text))
                ),
                tokenizer=family.tokenizer.backend,
                end_tokens=family.end_tokens,
                emit=events.put,
                stop=stop,
                started=started,
            )
            WORKER.submit(self._engine, job)
            try:
                while not isinstance(event := events.get(), Done):
                    yield event
            finally:
                # If the caller has gone, the worker may still be reading from `read`.
                job.cancel()
                job.finished.wait()

        if event.finish == "length":
            cause = "the end of the context" if room < settings.max_tokens else "its limit"
            yield Notice(f"The answer was cut off at {cause}, {count(job.max_tokens, 'token')}.")
        yield event
        if isinstance(job.error, FrametalkError):
            raise job.error
        if job.error:
            log.debug("A request failed", exc_info=job.error)
            raise FrametalkError(f"The model could not answer: {gist(job.error)}.") from job.error
