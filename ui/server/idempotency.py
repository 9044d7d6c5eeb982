"""Makes a page's POST safe to send again when its reply was lost on the way."""

import asyncio

from cachetools import TTLCache
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.owner import Owner
from ui.server.auth import owner_of
from ui.server.errors import is_api

MAX_BYTES = 32 * 10**6  # of all the replies that are kept
ENTRY_BYTES = 1000
KEPT_SECONDS = 3600

Key = tuple[Owner, str]


class IdempotencyMiddleware:
    """Runs a POST that has an Idempotency-Key once, and replays its reply to any repetition."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._running: dict[Key, asyncio.Event] = {}
        self._replies = TTLCache[Key, list[Message]](MAX_BYTES, KEPT_SECONDS, getsizeof=_size)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_page_post = scope["type"] == "http" and scope["method"] == "POST" and not is_api(scope["path"])
        if not (is_page_post and (given := HTTPConnection(scope).headers.get("idempotency-key"))):
            await self._app(scope, receive, send)
            return
        key = (owner_of(HTTPConnection(scope)), given[:64])
        while running := self._running.get(key):
            await running.wait()
        for message in self._replies.get(key) or await self._run(key, scope, receive):
            await send({**message})  # a copy, because outer middleware adds headers

    async def _run(self, key: Key, scope: Scope, receive: Receive) -> list[Message]:
        reply: list[Message] = []

        async def record(message: Message) -> None:
            reply.append(message)

        self._running[key] = asyncio.Event()
        try:
            await self._app(scope, receive, record)
            # A request that failed, perhaps because its body broke off, may run again.
            if reply and reply[0]["status"] < 400 and _size(reply) <= MAX_BYTES:
                self._replies[key] = reply
        finally:
            self._running.pop(key).set()
        return reply


def _size(reply: list[Message]) -> int:
    return ENTRY_BYTES + sum(len(message.get("body", b"")) for message in reply)
