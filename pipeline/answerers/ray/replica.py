"""One replica. It keeps nothing that its front cannot send again."""

import asyncio
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.answerers.pool import Models
from pipeline.chat import Chat
from pipeline.conversation import Message
from pipeline.errors import writing
from pipeline.events import Event
from pipeline.review.candidates import Candidate
from pipeline.runtime.async_stream import Threaded
from pipeline.settings import AnswerSettings, Settings

if TYPE_CHECKING:
    from pipeline.answerers.engine import Answerer

FILES_BYTES = 20 * 10**9  # of copies, beyond those in use
RECENT_SECONDS = 600  # a copy this fresh may be about to be asked about


class Replica:
    """Each method that takes `settings` loads that model if need be."""

    def __init__(self, settings: Settings, threads: int, budget: int) -> None:
        os.environ["LOKY_MAX_CPU_COUNT"] = str(threads)  # what `cores` reads
        self._folder = tempfile.TemporaryDirectory(prefix="frametalk-replica-")
        self._chat = Chat(settings.model_copy(update={"home": Path(self._folder.name)}))
        self._models = Models(self._chat, budget)
        self._path = self._chat.home.uploads.path
        self._path("any").parent.mkdir()
        self._in_use = Counter[str]()

    def __del__(self) -> None:
        """Serve calls this, and then kills the process."""
        self._folder.cleanup()

    async def lacks(self, hashes: Sequence[str]) -> list[str]:
        """Also the sign of life."""
        for sha256 in hashes:
            if self._path(sha256).exists():
                self._path(sha256).touch()
        return [sha256 for sha256 in hashes if not self._path(sha256).exists()]

    async def receive(self, sha256: str, offset: int, chunk: bytes) -> None:
        """A file's next piece. An empty one ends it."""
        partial = self._path(f"{sha256}.partial")
        if offset != (partial.stat().st_size if offset else 0):
            raise FileNotFoundError("the pieces before went to a replica that has died since")
        if not offset:
            self._make_room()
        with writing("a file on a replica"), partial.open("ab" if offset else "wb") as file:
            await asyncio.to_thread(file.write, chunk)
        if not chunk:
            partial.replace(self._path(sha256))

    async def look_up(self, settings: Settings, question: Callable[["Answerer"], Any]) -> Any:
        def work() -> Any:
            with self._using(settings, threading.Event()) as answerer:
                return question(answerer)

        return await asyncio.to_thread(work)

    async def run(
        self,
        settings: Settings,
        messages: Sequence[Message],
        answering: AnswerSettings | None,
        elapsed: float,
        begun: Sequence[int],
    ) -> AsyncIterator[Event]:
        """Without `answering`, it only prefills. Cancelling it stops the work."""
        started = time.perf_counter() - elapsed

        def work(stop: threading.Event) -> Generator[Event, None, None]:
            with self._using(settings, stop) as answerer:
                if answering:
                    yield from answerer.answer(messages, answering, stop, started, begun)
                else:
                    yield from answerer.prefill(messages, stop)

        hashes = Counter(shown.upload.sha256 for message in messages for shown in message.media)
        if await self.lacks(list(hashes)):
            raise FileNotFoundError("the files went to a replica that has died since")
        self._in_use += hashes
        try:
            with closing(Threaded(work)) as events:
                async for event in events:
                    yield event
        finally:
            self._in_use -= hashes

    def _using(self, settings: Settings, stop: threading.Event) -> AbstractContextManager["Answerer"]:
        return self._models.using(Candidate(settings.model, settings, AnswerSettings()), stop, lambda _: None)

    def _make_room(self) -> None:
        room, files = FILES_BYTES, {path: path.stat() for path in self._path("any").parent.iterdir()}
        for path in sorted(files, key=lambda path: -files[path].st_mtime):
            room -= files[path].st_size
            if (
                room < 0
                and not self._in_use[path.name]
                and time.time() - files[path].st_mtime > RECENT_SECONDS
            ):
                path.unlink()
