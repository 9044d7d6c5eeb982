"""An asynchronous stream from another machine, as a generator that Stop ends at once."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

POLL_SECONDS = 0.05


def iterate_blocking(stream: AsyncGenerator[T, None], stop: threading.Event) -> Generator[T, None, None]:
    """A blocking read could not be interrupted. Ending this cancels the stream where it waits."""
    ended = threading.Event()

    async def following() -> list[T]:
        """Empty at the end, or once stopped."""
        task = asyncio.ensure_future(anext(stream))
        while not (task.done() or stop.is_set() or ended.is_set()):
            await asyncio.wait([task], timeout=POLL_SECONDS)
        task.cancel()
        with suppress(StopAsyncIteration, asyncio.CancelledError):
            return [await task]
        return []

    with ThreadPoolExecutor(1) as thread:  # the caller's may be running a loop of its own, as in a notebook
        runner = asyncio.Runner()
        try:
            while items := thread.submit(runner.run, following()).result():
                yield items[0]
        finally:
            ended.set()
            thread.submit(runner.close)
