"""The page's files: uploads in, and media and exports out, each for its owner alone."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal
from urllib.parse import quote

from anyio import from_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.requests import ClientDisconnect

from pipeline import Chat
from pipeline.history import History
from pipeline.media.pictures import STILL_EDGE, THUMBNAIL_EDGE
from pipeline.media.source import MAX_BYTES, TOO_LARGE, UnreadableError
from ui.web.guard import owner_of
from ui.web.view import file_state

PRIVATE = {"Cache-Control": "private, max-age=3600", "Vary": "Cookie"}
EXPORT_TYPES = {"md": "text/markdown", "json": "application/json"}


def page_routes(chat: Chat) -> APIRouter:
    router = APIRouter(prefix="/page", include_in_schema=False)

    def history(request: Request) -> History:
        return chat.history(owner_of(request))

    @router.post("/uploads")
    def upload(request: Request, name: str) -> dict[str, object]:
        """The body is the file itself, which goes straight into the store."""
        if int(request.headers.get("content-length", 0)) > MAX_BYTES:
            raise UnreadableError(name, TOO_LARGE)
        return file_state(history(request).receive(name, body_of(request)))

    @router.get("/uploads/{upload_id}")
    def original(request: Request, upload_id: str) -> Response:
        mime = history(request).upload(upload_id).info.mime
        return FileResponse(history(request).file(upload_id), media_type=mime, headers=PRIVATE)

    @router.get("/uploads/{upload_id}/{size}")
    def picture(
        request: Request,
        upload_id: str,
        size: Literal["thumbnail", "still"],
        time: Annotated[float, Query(ge=0, le=10**7)] = 0.0,
    ) -> Response:
        edge = THUMBNAIL_EDGE if size == "thumbnail" else STILL_EDGE
        return Response(
            history(request).picture(upload_id, time, edge), media_type="image/jpeg", headers=PRIVATE
        )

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


def body_of(request: Request) -> Iterator[bytes]:
    """The request's body, for a handler that runs in a thread."""
    stream = request.stream()

    async def next_chunk() -> bytes:
        return await anext(stream, b"")

    try:
        yield from iter(lambda: from_thread.run(next_chunk), b"")
    except ClientDisconnect as error:
        raise UnreadableError("the upload", "it broke off") from error
