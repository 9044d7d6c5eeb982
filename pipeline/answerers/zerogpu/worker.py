"""The forked process. Its parent's locks may be held for ever, so it opens no file and starts no thread."""

import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pipeline.answerers.engine import ending
from pipeline.conversation import Message
from pipeline.engine.answer import Answer
from pipeline.engine.detokenizer import speller
from pipeline.engine.encoder_cache import CachedFeatures
from pipeline.engine.engine import Engine
from pipeline.engine.job import Job
from pipeline.engine.prompt import Prompt, Visual
from pipeline.errors import FrametalkError, UpstreamError, gist
from pipeline.events import Done, Event
from pipeline.families.base import unread
from pipeline.models.loaders.zerogpu import WaitingModel
from pipeline.models.model import Model
from pipeline.settings import AnswerSettings


@dataclass(frozen=True)
class Errand:
    """It is pickled on its way in. Each of the prompt's units is in one of the two, by `Visual.key`."""

    messages: Sequence[Message]
    embeddings: dict[str, np.ndarray]
    pixels: dict[str, np.ndarray]
    settings: AnswerSettings
    max_tokens: int
    started: float
    begun: Sequence[int]


@dataclass(frozen=True)
class Encoded:
    """For the parent to keep on disk."""

    key: str
    embeddings: np.ndarray


# An error is a reply too: `spaces` passes on only the name of one that is raised.
Reply = Event | Encoded | FrametalkError


class Fork:
    """`spaces` may use one fork for many errands. Its engine then still has the last prompt's blocks."""

    def __init__(self, waiting: WaitingModel) -> None:
        self._waiting = waiting

    @cached_property
    def _placed(self) -> tuple[Model, Engine]:
        model = self._waiting.place()
        return model, Engine(model.decoder)

    def run(self, errand: Errand) -> Generator[list[Reply], None, None]:
        """Each step's replies, even if there are none: it can be stopped only where it yields."""
        try:
            yield from self._steps(errand)
        except FrametalkError as error:
            yield [error]
        except Exception as error:
            yield [UpstreamError(f"The model could not answer: {gist(error)}.")]

    def _steps(self, errand: Errand) -> Generator[list[Reply], None, None]:
        (model, engine), replies = self._placed, list[Reply]()
        answer = Answer(
            errand.settings,
            max_tokens=errand.max_tokens,
            spell=speller(model.family.tokenizer.backend),
            end_tokens=model.family.end_tokens,
            emit=replies.append,
            stop=threading.Event(),
            started=errand.started,
            begun=errand.begun,
        )
        prompt = _with_pixels(model.family.layout(errand.messages, unread), errand.pixels)
        engine.submit(Job(prompt, CachedFeatures(model, _Carried(errand.embeddings, replies.append)), answer))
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
        for event in ending(answer, done, errand.settings):
            yield [event]


@dataclass(frozen=True)
class _Carried:
    known: dict[str, np.ndarray]
    send: Callable[[Encoded], None]

    def get(self, visual: Visual) -> np.ndarray | None:
        return self.known.get(visual.key)

    def put(self, visual: Visual, embeddings: np.ndarray) -> None:
        self.known[visual.key] = embeddings
        self.send(Encoded(visual.key, embeddings))


def _with_pixels(prompt: Prompt, pixels: dict[str, np.ndarray]) -> Prompt:
    segments = [
        replace(each, pixels=partial(pixels.__getitem__, each.key)) if isinstance(each, Visual) else each
        for each in prompt.segments
    ]
    return replace(prompt, segments=segments)
