"""Adapts an async network stream to a blocking generator that can be stopped at any moment."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.05


def iterate_blocking(stream: AsyncGenerator[T, None], stop: threading.Event) -> Generator[T, None, None]:
    """Yield the stream's items. Setting `stop` or closing the generator cancels a pending read.

    The stream is async because a blocking read could not be interrupted.
    """
    ended = threading.Event()

    async def next_item() -> list[T]:
        """Return a list that holds the next item, or an empty list if the stream ended or was stopped."""
        task = asyncio.ensure_future(anext(stream))
        while not (task.done() or stop.is_set() or ended.is_set()):
            await asyncio.wait([task], timeout=POLL_SECONDS)
        task.cancel()
        with suppress(StopAsyncIteration, asyncio.CancelledError):
            return [await task]
        return []

    # The caller's thread may already be running an event loop, as in a notebook, so use another thread.
    with ThreadPoolExecutor(1) as thread:
        runner = asyncio.Runner()
        try:
            while items := thread.submit(runner.run, next_item()).result():
                yield items[0]
        finally:
            ended.set()
            thread.submit(runner.close)
