"""One request's life in the engine: its inputs, its answer so far and its figures."""

import threading
import time
from collections.abc import Callable, Collection
from typing import Protocol

import numpy as np
from tokenizers import Tokenizer

from pipeline.engine.prompt import Prompt, Visual
from pipeline.engine.sampler import Sampler
from pipeline.engine.scheduler import Request
from pipeline.engine.text import TextStream
from pipeline.events import Done, Event, Finish, Text
from pipeline.settings import AnswerSettings


class Features(Protocol):
    """Where a visual span's embeddings come from."""

    def cached(self, visual: Visual) -> np.ndarray | None:
        """Cheap."""

    def encode(self, visual: Visual) -> np.ndarray:
        """A whole step's work."""


class Job(Request):
    """`emit` is called on the engine's thread, last of all with `Done`. `stop` and `cancel` work from any."""

    def __init__(
        self,
        prompt: Prompt,
        settings: AnswerSettings,
        *,
        max_tokens: int,
        features: Features,
        tokenizer: Tokenizer,
        end_tokens: Collection[int],
        emit: Callable[[Event], None],
        stop: threading.Event,
        started: float,
    ) -> None:
        super().__init__(prompt.atoms(), len(prompt), max_tokens)
        self.prompt = prompt
        self.features = features
        self.emit = emit
        self.finished = threading.Event()
        self.error: Exception | None = None

        self.embeddings: dict[Visual, np.ndarray] = {}  # of the spans in the chunk being prefilled
        self.encoded: set[tuple[str, float | None]] = set()  # pictures, as (file, time)
        self.prefilled = 0
        self.token_ids: list[int] = []

        self._stop = stop  # the caller's, and perhaps shared with other jobs
        self._cancelled = False
        self._end_tokens = end_tokens
        self._sample = Sampler(settings)
        self._text = TextStream(tokenizer, settings.stop)
        self._started = started
        self._sampled: list[float] = []  # when each token was

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled or self._stop.is_set()

    def cancel(self) -> None:
        self._cancelled = True

    def advance(self, logits: np.ndarray) -> Finish | None:
        """Take the next token, and say why the answer is over if it is."""
        token = self._sample(logits)
        self._sampled.append(time.perf_counter())
        if token in self._end_tokens:
            return "end"
        self.atoms.append(token)
        self.token_ids.append(token)
        if piece := self._text.push(token):
            self.emit(Text(piece))
        if self._text.stopped:
            return "stop_string"
        return "length" if len(self.token_ids) == self.max_tokens else None

    def finish(self, reason: Finish) -> None:
        if piece := self._text.flush():
            self.emit(Text(piece))
        times = self._sampled
        self.emit(
            Done(
                answer=self._text.text,
                finish=reason,
                token_ids=tuple(self.token_ids),
                ttft_s=times[0] - self._started if times else None,
                tokens_per_s=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None,
                prompt_tokens=self.prompt_length,
                cached_tokens=max(self.prompt_length - self.prefilled, 0) if times else 0,
                frames_encoded=len(self.encoded),
            )
        )
        self.finished.set()
