"""The parent's side: all that needs no GPU is done here, so that it costs the visitor no quota."""

import math
import threading
import weakref
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace

import spaces

from pipeline.answerers.engine import check_length, is_first, stopping
from pipeline.answerers.zerogpu.worker import Encoded, Errand, Fork, Reply
from pipeline.conversation import Message
from pipeline.engine.encoder_cache import DiskEmbeddings
from pipeline.engine.prompt import Visual
from pipeline.errors import FrametalkError, UpstreamError, gist
from pipeline.events import Done, Event, Notice, Progress, Text
from pipeline.models.loaders.zerogpu import WaitingModel
from pipeline.planning.budget import Budget
from pipeline.settings import AnswerSettings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureReader, Pictures

# Guesses, meant to be generous. The hub ends a call that outlasts them, and refuses one past the quota.
START_SECONDS = 10
UNITS_A_SECOND = 10
TOKENS_A_SECOND = 20
MOST_SECONDS = 60


def seconds_for(errand: Errand) -> int:
    work = len(errand.pixels) / UNITS_A_SECOND + errand.max_tokens / TOKENS_A_SECOND
    return min(START_SECONDS + math.ceil(work), MOST_SECONDS)


class ZeroGpuAnswerer:
    def __init__(self, model: WaitingModel, pictures: Pictures, cache: MediaCache) -> None:
        self.identity = model.identity
        self.budget = Budget(model.family, model.context)
        self._family, self._pictures, self._cache = model.family, pictures, cache
        self._fork = Fork(model)
        fork = weakref.proxy(self._fork)  # `spaces` keeps its functions for ever, and a candidate must go

        def on_gpu(errand: Errand) -> Iterator[list[Reply]]:
            yield from fork.run(errand)

        self._on_gpu = spaces.GPU(on_gpu, duration=seconds_for)

    def answer(
        self,
        messages: Sequence[Message],
        settings: AnswerSettings,
        stop: threading.Event,
        started: float,
        begun: Sequence[int] = (),
    ) -> Generator[Event, None, None]:
        if is_first(messages):
            yield from map(Notice, self._family.template.notices)
        notices: list[str] = []
        kept = DiskEmbeddings(self._cache, str(self.identity), notices.append)
        with closing(PictureReader(self._pictures)) as read:
            prompt = self._family.layout(messages, read)
            check_length(len(prompt), self.budget.context)
            max_tokens = min(settings.max_tokens, self.budget.context - len(prompt))
            settings = stopping(settings, self._family.template)
            errand = Errand(messages, {}, {}, settings, max_tokens, started, begun)
            visuals = {each.key: each for each in prompt.segments if isinstance(each, Visual)}
            for key, visual in visuals.items():
                if (embeddings := kept.get(visual)) is not None:
                    errand.embeddings[key] = embeddings
                elif not stop.is_set():
                    yield Progress("Opening", visual.number, visual.count, visual.name)
                    errand.pixels[key] = visual.pixels()

        so_far, has_ended = Done(answer="", finish="stopped"), False
        with closing(self._replies(errand, stop)) as replies:
            for reply in replies:
                match reply:
                    case Encoded():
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

    def _replies(self, errand: Errand, stop: threading.Event) -> Generator[Reply, None, None]:
        if stop.is_set():
            return
        yield Progress("Waiting for a GPU")
        try:
            with closing(self._on_gpu(errand)) as steps:
                for replies in steps:
                    yield from replies
                    if stop.is_set():
                        return
        except Exception as error:
            cause = getattr(error, "message", error)  # Gradio's error, such as for a spent quota
            yield UpstreamError(f"ZeroGPU could not answer: {gist(Exception(cause))}.")
