"""The parent's side: all that needs no GPU is done here, so that it costs the visitor no quota."""

import math
import threading
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import spaces

from pipeline.answerers.base import AnswerRequest, TokenCosts
from pipeline.answerers.generation import max_new_tokens
from pipeline.answerers.zerogpu.worker import EncodedUnit, GpuRequest, GpuWorker, Reply
from pipeline.conversation import Message
from pipeline.engine.disk_caches import DiskEncoderCache
from pipeline.engine.prompt import VisualSpan
from pipeline.errors import FrametalkError, UpstreamError, error_summary
from pipeline.events import Done, Event, Notice, Progress, Text
from pipeline.models.loaders.zerogpu import HostModel
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureReader, PictureStore

# Guesses, meant to be generous. The hub ends a call that outlasts them, and refuses one past the quota.
START_SECONDS = 10
UNITS_PER_SECOND = 10
TOKENS_PER_SECOND = 20
MAX_CALL_SECONDS = 60


def seconds_for(gpu_request: GpuRequest) -> int:
    work = len(gpu_request.pixels) / UNITS_PER_SECOND + gpu_request.max_tokens / TOKENS_PER_SECOND
    return min(START_SECONDS + math.ceil(work), MAX_CALL_SECONDS)


class ZeroGpuAnswerer:
    def __init__(self, model: HostModel, pictures: PictureStore, cache: MediaCache) -> None:
        self.identity = model.identity
        self.costs: TokenCosts = model.family
        self.context = model.context
        self._family, self._pictures, self._cache = model.family, pictures, cache
        self._fork = GpuWorker(model)
        fork = weakref.proxy(self._fork)  # `spaces` keeps its functions for ever, and a candidate must go

        def on_gpu(gpu_request: GpuRequest) -> Iterator[list[Reply]]:
            yield from fork.run(gpu_request)

        self._on_gpu = spaces.GPU(on_gpu, duration=seconds_for)

    def answer(self, request: AnswerRequest, stop: threading.Event) -> Generator[Event, None, None]:
        if request.is_first_turn:
            yield from map(Notice, self._family.template.notices)
        notices: list[str] = []
        kept = DiskEncoderCache(self._cache, str(self.identity), notices.append)
        with closing(PictureReader(self._pictures)) as read:
            prompt = self._family.layout(request.messages, read)
            gpu_request = GpuRequest(request, max_new_tokens(request.settings, len(prompt), self.context))
            visuals = {each.key: each for each in prompt.segments if isinstance(each, VisualSpan)}
            for key, visual in visuals.items():
                if (embeddings := kept.get(visual)) is not None:
                    gpu_request.embeddings[key] = embeddings
                elif not stop.is_set():
                    yield Progress("Opening", visual.number, visual.count, visual.name)
                    gpu_request.pixels[key] = visual.pixels()

        so_far, has_ended = Done(answer="", finish="stopped"), False
        with closing(self._replies(gpu_request, stop)) as replies:
            for reply in replies:
                match reply:
                    case EncodedUnit():
                        kept.put(visuals[reply.key], reply.embeddings)
                        yield from map(Notice, notices)
                        notices.clear()
                        continue
                    case FrametalkError():
                        yield from [] if has_ended else [replace(so_far, finish="error")]
                        raise reply
                    case Text():
                        tokens = so_far.token_ids + reply.token_ids
                        so_far = replace(so_far, answer=so_far.answer + reply.text, token_ids=tokens)
                    case Done():
                        has_ended = True
                yield reply
        if not has_ended:
            yield so_far

    def prefill(self, messages: Sequence[Message], stop: threading.Event) -> Generator[Event, None, None]:
        yield from ()  # a file that is never asked about would use up its visitor's quota

    def render(self, messages: Sequence[Message]) -> str:
        return self._family.render(messages)

    def _replies(self, gpu_request: GpuRequest, stop: threading.Event) -> Generator[Reply, None, None]:
        if stop.is_set():
            return
        yield Progress("Waiting for a GPU")
        try:
            with closing(self._on_gpu(gpu_request)) as steps:
                for replies in steps:
                    yield from replies
                    if stop.is_set():
                        return
        except Exception as error:
            cause = getattr(error, "message", error)  # Gradio's error, such as for a spent quota
            yield UpstreamError(f"ZeroGPU could not answer: {error_summary(Exception(cause))}.")
