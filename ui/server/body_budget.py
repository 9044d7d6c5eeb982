"""Bounds the memory that one visitor's API requests take, by making large bodies wait for their turn."""

import asyncio
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.owner import Owner
from ui.server.auth import owner_of
from ui.server.limits import QUESTION_PATHS

SMALL_BODY_BYTES = 2 * 10**6  # this much of any body is read at once
POLL_SECONDS = 0.05


@dataclass(eq=False)
class _Body:
    received: int = 0
    is_complete: bool = False


class BodyBudgetMiddleware:
    """Stops reading a visitor's large bodies while together they hold more than `max_bytes`.

    A body stays in memory until its answer ends. The oldest is always read, so that each gets its turn.
    """

    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app, self._max_bytes = app, max_bytes
        self._bodies: dict[Owner, list[_Body]] = {}  # in order of arrival

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] not in QUESTION_PATHS:
            return await self._app(scope, receive, send)
        owner = owner_of(HTTPConnection(scope))
        bodies = self._bodies.setdefault(owner, [])
        bodies.append(body := _Body())

        async def receive_in_turn() -> Message:
            while self._must_wait(body, bodies):
                await asyncio.sleep(POLL_SECONDS)
            message = await receive()
            body.received += len(message.get("body", b""))
            body.is_complete = not message.get("more_body")
            return message

        try:
            await self._app(scope, receive_in_turn, send)
        finally:
            bodies.remove(body)
            if not bodies:
                del self._bodies[owner]

    def _must_wait(self, body: _Body, bodies: list[_Body]) -> bool:
        large = [each for each in bodies if each.received > SMALL_BODY_BYTES]
        if body.is_complete or body not in large[1:]:
            return False
        return sum(each.received for each in large) > self._max_bytes
