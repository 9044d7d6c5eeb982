"""Answers with the engine, which has continuous batching, a prefix cache and an encoder cache."""

import threading
from collections.abc import Generator, Sequence
from contextlib import closing
from queue import SimpleQueue

from pipeline.answerers.base import AnswerRequest, TokenCosts
from pipeline.answerers.generation import max_new_tokens, start_answer, stream_answer
from pipeline.conversation import Message
from pipeline.engine.disk_caches import DiskEncoderCache, DiskKVStore
from pipeline.engine.encoder_cache import CachingEmbedder
from pipeline.engine.engine import Engine
from pipeline.engine.job import Job
from pipeline.events import Event, Notice
from pipeline.models.model import Model
from pipeline.runtime.compute_thread import COMPUTE_THREAD
from pipeline.runtime.cores import low_priority_thread
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureReader, PictureStore


class EngineAnswerer:
    def __init__(self, model: Model, pictures: PictureStore, cache: MediaCache) -> None:
        self.identity, self.context = model.identity, model.context
        self.costs: TokenCosts = model.family
        self._model = model
        self._engine = Engine(model.decoder, DiskKVStore(cache, model.key) if model.offloads_kv else None)
        self._pictures = pictures
        self._cache = cache

    def answer(self, request: AnswerRequest, stop: threading.Event) -> Generator[Event, None, None]:
        if request.is_first_turn:
            yield from map(Notice, (*self._model.notices, *self._model.family.template.notices))
        yield from self._run(request, stop, prefill_only=False)

    def prefill(self, messages: Sequence[Message], stop: threading.Event) -> Generator[Event, None, None]:
        return self._run(AnswerRequest(messages), stop, prefill_only=True)

    def render(self, messages: Sequence[Message]) -> str:
        return self._model.family.render(messages)

    def _run(
        self, request: AnswerRequest, stop: threading.Event, *, prefill_only: bool
    ) -> Generator[Event, None, None]:
        model = self._model
        events: SimpleQueue[Event] = SimpleQueue()
        # Decoding media and writing KV blocks on the compute thread would stall everybody's answers.
        with closing(PictureReader(self._pictures)) as read, low_priority_thread("frametalk-io") as io:
            prompt = model.family.layout(request.messages, read)
            max_tokens = max_new_tokens(request.settings, len(prompt), self.context)
            if prefill_only:
                prompt, max_tokens = prompt.media_prefix(), 0
            answer = start_answer(request, model.family, max_tokens, events.put, stop)
            cache = DiskEncoderCache(self._cache, model.key, lambda text: events.put(Notice(text)))
            embedder = CachingEmbedder(model, cache, io)
            COMPUTE_THREAD.submit(self._engine, Job(prompt, embedder, answer, request.visitor, io))
            yield from stream_answer(answer, events, request.settings)
