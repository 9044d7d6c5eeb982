"""The forked process's side of ZeroGPU.

Locks that the parent held at the fork are never released here, so this code opens no files and starts no
threads.
"""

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
from pipeline.families.base import never_read
from pipeline.models.loaders.zerogpu import HostModel
from pipeline.models.model import Model


@dataclass(frozen=True)
class GpuRequest:
    """A request that is pickled and sent to the forked process.

    Each visual unit of the prompt is keyed by `VisualSpan.key`. It is in `embeddings` if the encoder cache
    had it, and in `pixels` otherwise.
    """

    request: AnswerRequest
    max_tokens: int
    embeddings: dict[str, np.ndarray] = field(default_factory=dict)
    pixels: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class EncodedUnit:
    """A vision encoder output, which is sent to the parent process for its encoder cache."""

    key: str
    embeddings: np.ndarray


# Errors are sent as replies, because `spaces` passes on only the class name of a raised exception.
GpuReply = Event | EncodedUnit | FrametalkError


class GpuWorker:
    """Runs requests on the GPU. If `spaces` reuses a fork, its engine still has the earlier KV blocks."""

    def __init__(self, host_model: HostModel) -> None:
        self._host_model = host_model

    @cached_property
    def _model_and_engine(self) -> tuple[Model, Engine]:
        model = self._host_model.place()
        return model, Engine(model.decoder)

    def run(self, gpu_request: GpuRequest) -> Generator[list[GpuReply], None, None]:
        """Yield each engine step's replies, even if there are none, since it can only stop at a yield."""
        try:
            yield from self._steps(gpu_request)
        except FrametalkError as error:
            yield [error]
        except Exception as error:
            yield [UpstreamError(f"The model could not answer: {error_summary(error)}.")]

    def _steps(self, gpu_request: GpuRequest) -> Generator[list[GpuReply], None, None]:
        (model, engine), replies = self._model_and_engine, list[GpuReply]()
        request = gpu_request.request
        answer = start_answer(
            request, model.family, gpu_request.max_tokens, replies.append, threading.Event()
        )
        prompt = _with_pixels(model.family.layout(request.messages, never_read), gpu_request.pixels)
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
            engine.step()  # frees the request's KV blocks
        assert done
        for event in final_events(answer, done, request.settings):
            yield [event]


@dataclass(frozen=True)
class _RequestEncoderCache:
    cached: dict[str, np.ndarray]
    send: Callable[[EncodedUnit], None]

    def get(self, visual: VisualSpan) -> np.ndarray | None:
        return self.cached.get(visual.key)

    def put(self, visual: VisualSpan, embeddings: np.ndarray) -> None:
        self.cached[visual.key] = embeddings
        self.send(EncodedUnit(visual.key, embeddings))


def _with_pixels(prompt: Prompt, pixels: dict[str, np.ndarray]) -> Prompt:
    segments = [
        replace(segment, pixels=partial(pixels.__getitem__, segment.key))
        if isinstance(segment, VisualSpan)
        else segment
        for segment in prompt.segments
    ]
    return replace(prompt, segments=segments)
