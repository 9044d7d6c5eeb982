"""Counts and timings of every answer that a process gives, whichever way it came in."""

import threading
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from pipeline.conversation import Message
from pipeline.events import Done, Event, Text
from pipeline.settings import AnswerSettings

if TYPE_CHECKING:
    from pipeline.answerers.engine import Answerer

FIRST_TOKEN_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Meter:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.waiting = Gauge("frametalk_queue_waiting", "Answers before their first word.", registry=registry)
        self.running = Gauge("frametalk_queue_running", "Answers being written.", registry=registry)
        self._first_token = Histogram(
            "frametalk_first_token_seconds",
            "From a question.",
            buckets=FIRST_TOKEN_SECONDS,
            registry=registry,
        )
        self._answers = Counter("frametalk_answers", "By how they ended.", ["finish"], registry=registry)
        self._prompt = Counter("frametalk_prompt_tokens", "Cached or not.", registry=registry)
        self._hits = Counter("frametalk_cache_hit_tokens", "Prompt tokens from a cache.", registry=registry)
        self._generated = Counter("frametalk_generated_tokens", "In answers.", registry=registry)
        self._encoded = Counter("frametalk_frames_encoded", "That no cache had.", registry=registry)

    def count(self, done: Done) -> None:
        self._answers.labels(done.finish).inc()
        self._generated.inc(done.tokens)
        self._encoded.inc(done.frames_encoded)
        if done.ttft_s is not None:
            self._first_token.observe(done.ttft_s)
            self._prompt.inc(done.prompt_tokens)
            self._hits.inc(done.cached_tokens)


class Metered:
    """An Answerer around another."""

    def __init__(self, answerer: "Answerer", meter: Meter) -> None:
        self.identity, self.budget = answerer.identity, answerer.budget
        self._answerer, self._meter = answerer, meter

    def answer(
        self,
        messages: Sequence[Message],
        settings: AnswerSettings,
        stop: threading.Event,
        started: float,
        begun: Sequence[int] = (),
    ) -> Generator[Event, None, None]:
        events, is_waiting = self._answerer.answer(messages, settings, stop, started, begun), True
        with closing(events), ExitStack() as gauge:
            gauge.enter_context(self._meter.waiting.track_inprogress())
            for event in events:
                if isinstance(event, Text) and is_waiting:
                    is_waiting = False
                    gauge.close()
                    gauge.enter_context(self._meter.running.track_inprogress())
                elif isinstance(event, Done):
                    self._meter.count(event)
                yield event

    def prefill(self, messages: Sequence[Message], stop: threading.Event) -> Generator[Event, None, None]:
        return self._answerer.prefill(messages, stop)

    def render(self, messages: Sequence[Message]) -> str:
        return self._answerer.render(messages)
