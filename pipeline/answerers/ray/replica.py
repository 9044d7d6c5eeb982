"""A Ray Serve replica. It holds no state that the front-end process cannot send again."""

import asyncio
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeline.answerers.base import Answerer, AnswerRequest
from pipeline.answerers.local import LocalModels
from pipeline.answerers.pool import ModelPool
from pipeline.errors import writing
from pipeline.events import Event
from pipeline.runtime.async_stream import AsyncStream
from pipeline.settings import Settings
from pipeline.store.caches import open_caches
from pipeline.store.pictures import PictureStore

MAX_FILES_BYTES = 20 * 10**9  # for copies of uploads; files that are in use or recent may exceed it
RECENT_SECONDS = 600  # a file this recent is not evicted, because its question may be about to arrive


class Replica:
    """Serves models from its own pool. Each method that takes `settings` loads that model if needed."""

    def __init__(self, settings: Settings, threads: int, budget: int) -> None:
        os.environ["LOKY_MAX_CPU_COUNT"] = str(threads)  # this limits `cores()`, through joblib
        self._folder = tempfile.TemporaryDirectory(prefix="frametalk-replica-")
        self._files = Path(self._folder.name)
        weights_cache, media_cache = open_caches(settings)
        local = LocalModels(weights_cache, media_cache, PictureStore(self._path, media_cache))
        self._models = ModelPool(local, budget)
        self._models.pin(settings)
        self._in_use = Counter[str]()

    def __del__(self) -> None:
        """Delete the copied files. Serve calls this before it kills the process."""
        self._folder.cleanup()

    async def missing_files(self, hashes: Sequence[str]) -> list[str]:
        """Return the hashes of the files that are not here, and mark the others as recently used."""
        for sha256 in hashes:
            if self._path(sha256).exists():
                self._path(sha256).touch()
        return [sha256 for sha256 in hashes if not self._path(sha256).exists()]

    async def receive(self, sha256: str, offset: int, chunk: bytes) -> None:
        """Append the next chunk of a file. An empty chunk completes the file."""
        partial = self._path(f"{sha256}.partial")
        if offset != (partial.stat().st_size if offset else 0):
            raise FileNotFoundError("the pieces before went to a replica that has died since")
        if not offset:
            self._make_room()
        with writing("a file on a replica"), partial.open("ab" if offset else "wb") as file:
            await asyncio.to_thread(file.write, chunk)
        if not chunk:
            partial.replace(self._path(sha256))

    async def look_up(self, settings: Settings, query: Callable[[Answerer], Any]) -> Any:
        def work() -> Any:
            with self._using(settings, threading.Event()) as answerer:
                return query(answerer)

        return await asyncio.to_thread(work)

    async def run(
        self,
        settings: Settings,
        request: AnswerRequest,
        elapsed: float,
        prefill_only: bool,
    ) -> AsyncIterator[Event]:
        """Stream the request's events. Cancelling the call stops the request.

        `elapsed` is the request's age in seconds. It replaces the start time, as clocks differ between nodes.
        """
        request, messages = replace(request, started=time.perf_counter() - elapsed), request.messages

        def work(stop: threading.Event) -> Generator[Event, None, None]:
            with self._using(settings, stop) as answerer:
                yield from (
                    answerer.prefill(messages, stop) if prefill_only else answerer.answer(request, stop)
                )

        hashes = Counter(shown.upload.sha256 for message in messages for shown in message.media)
        if await self.missing_files(list(hashes)):
            raise FileNotFoundError("the files went to a replica that has died since")
        self._in_use += hashes
        try:
            with closing(AsyncStream(work)) as events:
                async for event in events:
                    yield event
        finally:
            self._in_use -= hashes

    def _path(self, name: str) -> Path:
        return self._files / name

    def _using(self, settings: Settings, stop: threading.Event) -> AbstractContextManager[Answerer]:
        return self._models.using(settings, settings.model, stop, lambda progress: None)

    def _make_room(self) -> None:
        """Evict the least recently used files that are over the size limit."""
        room, files = MAX_FILES_BYTES, {path: path.stat() for path in self._files.iterdir()}
        for path in sorted(files, key=lambda path: -files[path].st_mtime):
            room -= files[path].st_size
            if (
                room < 0
                and not self._in_use[path.name]
                and time.time() - files[path].st_mtime > RECENT_SECONDS
            ):
                path.unlink()
