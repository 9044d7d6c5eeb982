"""Process and timing helpers that the benchmarks share."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

SHARED_MEDIA = Path(__file__).parents[2] / "shared" / "media"


def in_new_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


@contextmanager
def in_own_process(build: Callable[..., T], *arguments: Any) -> Iterator[T]:
    """Build an object in a new process, and yield a proxy for it."""
    BaseManager.register(build.__name__, build)
    with BaseManager(ctx=multiprocessing.get_context("spawn")) as manager:
        yield getattr(manager, build.__name__)(*arguments)


def spread(values: Sequence[float]) -> str:
    """Format the values as "median (min to max)"."""
    summary = statistics.median(values), min(values), max(values)
    return "{} ({} to {})".format(*(f"{value:.3g}" if value < 100 else round(value) for value in summary))


class TokenClock:
    """A streamer for `generate` that records when it receives the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass
