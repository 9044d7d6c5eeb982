"""A request's work on its own thread, for as long as its client is there."""

import asyncio
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from fastapi import HTTPException, Request

from pipeline import Chat
from pipeline.completion import Completions
from pipeline.media.allowed import Allowed
from pipeline.runtime.async_stream import Threaded
from pipeline.store.inline import InlineMedia
from ui.api.files import stored_file
from ui.api.media import Sources
from ui.server.policy import Policy

T = TypeVar("T")

INLINE_MB = 2000  # for each visitor


class Service:
    def __init__(self, chat: Chat, policy: Policy) -> None:
        self.chat = chat
        self.completions = Completions(chat)
        self._allowed = Allowed(policy.fetch_host, policy.media_root, policy.request_mb * 10**6)
        self._inline = InlineMedia(chat.home.uploads, min(policy.visitor_mb, INLINE_MB) * 10**6)
        self._running: set[Threaded] = set()

    @property
    def model_name(self) -> str:
        if self.chat.model is None:
            raise HTTPException(503, "The model is still loading.")
        return self.chat.model.name

    @contextmanager
    def sources(self, owner: str) -> Iterator[Sources]:
        with self._inline.holding(owner) as take:
            yield Sources(self._allowed, take, lambda file_id: stored_file(self.chat, owner, file_id))

    @contextmanager
    def running(
        self, request: Request, work: Callable[[threading.Event], Generator[T, None, None]]
    ) -> Iterator[Threaded[T]]:
        """The request's body must have been read, so that all there is left to hear is a disconnect."""
        with closing(Threaded(work)) as items:
            listening = asyncio.ensure_future(request.receive())
            listening.add_done_callback(lambda _: items.close())
            self._running.add(items)
            try:
                yield items
            finally:
                self._running.discard(items)
                listening.cancel()

    def close(self) -> None:
        running = list(self._running)
        for items in running:
            items.close()
        for items in running:
            items.thread.join(5)  # a thread that is inside a library when Python exits can abort it
