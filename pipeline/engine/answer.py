"""One answer as it is written: logits in, text and figures out. Whoever runs the model drives it."""

import threading
import time
from collections.abc import Callable, Collection, Sequence

import numpy as np

from pipeline.engine.detokenizer import Detokenizer, StopStringBuffer
from pipeline.engine.sampler import Sampler
from pipeline.events import Done, Event, Finish, Text
from pipeline.settings import AnswerSettings


class Answer:
    """`emit` is called on the worker's thread, last of all with `Done`. `stop` and `cancel` work from any."""

    def __init__(
        self,
        settings: AnswerSettings,
        *,
        max_tokens: int,
        detokenizer: Detokenizer,
        end_tokens: Collection[int],
        emit: Callable[[Event], None],
        stop: threading.Event,
        started: float,
        forced_tokens: Sequence[int] = (),
    ) -> None:
        self.max_tokens = max_tokens
        self.emit = emit
        self.token_ids: list[int] = []
        self.finished = threading.Event()
        self.error: Exception | None = None

        self._stop = stop  # the caller's, and perhaps shared with other answers
        self._cancelled = False
        self._end_tokens = end_tokens
        self._sample = Sampler(settings)
        self._text = StopStringBuffer(detokenizer, settings.stop)
        self._started = started
        self._forced_tokens = iter(forced_tokens)
        self._emitted = 0  # tokens
        self._sampled: list[float] = []  # when each token was

    @property
    def is_cancelled(self) -> bool:
        return self._cancelled or self._stop.is_set()

    def cancel(self) -> None:
        self._cancelled = True

    def advance(self, logits: np.ndarray) -> Finish | None:
        """Take the next token, and say why the answer is over if it is."""
        token = self._sample(logits, next(self._forced_tokens, None))
        self._sampled.append(time.perf_counter())
        if token in self._end_tokens:
            return "end"
        self.token_ids.append(token)
        if piece := self._text.push(token):
            self._emit_text(piece)
        if self._text.stopped:
            return "stop_string"
        return "length" if len(self.token_ids) == self.max_tokens else None

    def finish(self, reason: Finish, *, prompt_tokens: int, computed: int, frames_encoded: int) -> None:
        """`computed` is how many of the prompt's tokens no cache had."""
        if piece := self._text.flush():
            self._emit_text(piece)
        times = self._sampled
        self.emit(
            Done(
                answer=self._text.text,
                finish=reason,
                token_ids=tuple(self.token_ids),
                ttft_s=times[0] - self._started if times else None,
                tokens_per_s=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None,
                prompt_tokens=prompt_tokens,
                cached_tokens=max(prompt_tokens - computed, 0) if times else 0,
                frames_encoded=frames_encoded,
            )
        )
        self.finished.set()

    def _emit_text(self, piece: str) -> None:
        self.emit(Text(piece, tuple(self.token_ids[self._emitted :])))
        self._emitted = len(self.token_ids)
