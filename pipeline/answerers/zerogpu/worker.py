"""The forked process. Its parent's locks may be held for ever, so it opens no file and starts no thread."""

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from pipeline.answerers.base import AnswerRequest
from pipeline.answerers.generation import final_events, start_answer
from pipeline.engine.encoder_cache import CachingEmbedder
from pipeline.engine.engine import Engine
from pipeline.engine.job import Job
from pipeline.engine.prompt import Prompt, VisualSpan
from pipeline.errors import FrametalkError, UpstreamError, error_summary
from pipeline.events import Done, Event
from pipeline.families.base import unread
from pipeline.models.loaders.zerogpu import HostModel
from pipeline.models.model import Model


@dataclass(frozen=True)
class GpuRequest:
    """It is pickled on its way in. Each of the prompt's units is in one of the two, by `VisualSpan.key`."""

    request: AnswerRequest
    max_tokens: int
    embeddings: dict[str, np.ndarray] = field(default_factory=dict)
    pixels: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class EncodedUnit:
    """For the parent to keep on disk."""

    key: str
    embeddings: np.ndarray


# An error is a reply too: `spaces` passes on only the name of one that is raised.
Reply = Event | EncodedUnit | FrametalkError


class GpuWorker:
    """`spaces` may use one fork for many errands. Its engine then still has the last prompt's blocks."""

    def __init__(self, waiting: HostModel) -> None:
        self._waiting = waiting

    @cached_property
    def _placed(self) -> tuple[Model, Engine]:
        model = self._waiting.place()
        return model, Engine(model.decoder)

    def run(self, gpu_request: GpuRequest) -> Generator[list[Reply], None, None]:
        """Each step's replies, even if there are none: it can be stopped only where it yields."""
        try:
            yield from self._steps(gpu_request)
        except FrametalkError as error:
            yield [error]
        except Exception as error:
            yield [UpstreamError(f"The model could not answer: {error_summary(error)}.")]

    def _steps(self, gpu_request: GpuRequest) -> Generator[list[Reply], None, None]:
        (model, engine), replies = self._placed, list[Reply]()
        request = gpu_request.request
        answer = start_answer(
            request, model.family, gpu_request.max_tokens, replies.append, threading.Event()
        )
        prompt = _with_pixels(model.family.layout(request.messages, unread), gpu_request.pixels)
        engine.submit(
            Job(
                prompt,
                CachingEmbedder(model, _RequestEncoderCache(gpu_request.embeddings, replies.append)),
                answer,
            )
        )
        try:
            while not answer.finished.is_set():
                engine.step()
                yield [reply for reply in replies if not isinstance(reply, Done)]
                done = next((reply for reply in replies if isinstance(reply, Done)), None)
                replies.clear()
        finally:
            answer.cancel()
            engine.step()  # gives its blocks back
        assert done
        for event in final_events(answer, done, request.settings):
            yield [event]


@dataclass(frozen=True)
class _RequestEncoderCache:
    known: dict[str, np.ndarray]
    send: Callable[[EncodedUnit], None]

    def get(self, visual: VisualSpan) -> np.ndarray | None:
        return self.known.get(visual.key)

    def put(self, visual: VisualSpan, embeddings: np.ndarray) -> None:
        self.known[visual.key] = embeddings
        self.send(EncodedUnit(visual.key, embeddings))


def _with_pixels(prompt: Prompt, pixels: dict[str, np.ndarray]) -> Prompt:
    segments = [
        replace(each, pixels=partial(pixels.__getitem__, each.key)) if isinstance(each, VisualSpan) else each
        for each in prompt.segments
    ]
    return replace(prompt, segments=segments)
