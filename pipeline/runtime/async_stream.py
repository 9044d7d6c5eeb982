"""Adapts a blocking generator to an async iterator."""

import asyncio
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from contextvars import copy_context
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class AsyncStream(Generic[T]):
    """Runs `work` on a dedicated thread, so that long answers never exhaust a shared thread pool.

    `close` sets the stop event that `work` is given.
    """

    def __init__(self, work: Callable[[threading.Event], Generator[T, None, None]]) -> None:
        self._stop = threading.Event()
        self._loop = asyncio.get_running_loop()
        self._items: asyncio.Queue[T | Exception] = asyncio.Queue()
        self.thread = threading.Thread(target=copy_context().run, args=(self._run, work), daemon=True)
        self.thread.start()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not isinstance(item := await self._items.get(), Exception):
            return item
        self._items.put_nowait(StopAsyncIteration())
        try:
            raise item
        finally:
            del item  # its traceback has this frame, and the cycle would keep the caller's request in memory

    def close(self) -> None:
        self._stop.set()

    def _run(self, work: Callable[[threading.Event], Generator[T, None, None]]) -> None:
        try:
            with closing(work(self._stop)) as items:
                for item in items:
                    self._put(item)
        except Exception as error:
            self._put(error)
        else:
            self._put(StopAsyncIteration())

    def _put(self, item: T | Exception) -> None:
        with suppress(RuntimeError):  # the event loop is closed once the server has shut down
            self._loop.call_soon_threadsafe(self._items.put_nowait, item)
