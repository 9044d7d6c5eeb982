"""What the page sends and fetches: actions, uploads and exports, each for its owner alone."""

import re
from collections.abc import Iterator
from typing import Literal
from urllib.parse import quote

from anyio import from_thread
from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect

from pipeline.errors import TooLargeError
from pipeline.history import History
from pipeline.media.source import UnreadableError
from ui.server.auth import owner_of
from ui.web.tabs import Tabs
from ui.web.view import file_state

EXPORT_TYPES = {"md": "text/markdown", "json": "application/json"}


def page_routes(tabs: Tabs) -> APIRouter:
    chat, router = tabs.chat, APIRouter(prefix="/page", include_in_schema=False)

    def history(request: Request) -> History:
        return chat.history(owner_of(request))

    @router.post("/actions")
    def act(request: Request, payload: dict[str, object]) -> dict[str, object]:
        return tabs.act(owner_of(request), payload)

    @router.post("/uploads")
    def upload(request: Request, name: str) -> dict[str, object]:
        """The body is the file itself, which goes straight into the store."""
        return file_state(history(request).receive(name, body_of(request)))

    @router.get("/chats/{chat_id}.{form}")
    def export(request: Request, chat_id: str, form: Literal["md", "json"]) -> Response:
        document = history(request).export(chat_id, form)
        title = next((summary.title for summary in history(request).chats() if summary.id == chat_id), "")
        name = quote(re.sub(r"\W+", "-", title).strip("-")[:60] or "chat")
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{name}.{form}",
            "Cache-Control": "no-store",
        }
        return Response(document, media_type=EXPORT_TYPES[form], headers=headers)

    return router


def bounded_body(request: Request, most_mb: int, what: str) -> bytes:
    body = bytearray()
    for chunk in body_of(request):
        body += chunk
        if len(body) > most_mb * 10**6:
            raise TooLargeError(f"{what} is at most {most_mb} MB.")
    return bytes(body)


def body_of(request: Request) -> Iterator[bytes]:
    """The request's body, for a handler that runs in a thread."""
    stream = request.stream()

    async def next_chunk() -> bytes:
        return await anext(stream, b"")

    try:
        yield from iter(lambda: from_thread.run(next_chunk), b"")
    except ClientDisconnect as error:
        raise UnreadableError("the upload", "it broke off") from error
