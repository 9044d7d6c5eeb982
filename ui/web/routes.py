"""Implements the chat page's routes for actions, uploads and exports. Each is scoped to its owner."""

import re
from typing import Literal
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from pipeline.history import History
from ui.server.auth import owner_of
from ui.server.bodies import body_of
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
        """Store an upload. The request's body is the file itself, and is streamed straight to the store."""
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
