"""Gives every request an id, and logs and answers any exception that no handler expected."""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.failures import REQUEST_ID
from ui.server.errors import error_response_for

HEADER = "X-Request-Id"


class RequestIdMiddleware:
    """No exception is passed on to uvicorn, which would log its message, and so perhaps a user's text."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request_id, has_started = secrets.token_hex(8), False
        REQUEST_ID.set(request_id)  # Each request is a task, with a context of its own.

        async def send_with_id(message: Message) -> None:
            nonlocal has_started
            if message["type"] == "http.response.start":
                has_started = True
                MutableHeaders(scope=message)[HEADER] = request_id
            await send(message)

        try:
            await self._app(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception as error:
            response = error_response_for(scope["path"], error)
            if not has_started:  # Otherwise uvicorn closes the connection, since the body is incomplete.
                await response(scope, receive, send_with_id)
