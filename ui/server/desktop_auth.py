"""The desktop's door. Any local user or web page can reach a loopback port; only one window may come in."""

import secrets
from urllib.parse import urlencode

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline.owner import LOCAL_OWNER

CLOSED = "This Frametalk belongs to the window that it opened. Start `frametalk desktop` for a new one."


class DesktopAuthMiddleware:
    """The key works once, since a browser's command line shows it to other users. A cookie takes over."""

    def __init__(self, app: ASGIApp, key: str, port: int) -> None:
        self._app, self._unused_keys = app, {key}
        # Cookies know no ports, and another Frametalk may be open on this host.
        self._name, self._pass = f"frametalk-{port}", secrets.token_hex(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app if scope["type"] == "lifespan" else self._answer(HTTPConnection(scope)) or self._app
        await app(scope, receive, send)

    def _answer(self, request: HTTPConnection) -> Response | None:
        """None lets the request in."""
        if (key := request.query_params.get("key")) in self._unused_keys:
            self._unused_keys.remove(key)
            rest = urlencode([item for item in request.query_params.multi_items() if item[0] != "key"])
            response = RedirectResponse(f"./?{rest}", 303)
            response.set_cookie(self._name, self._pass, httponly=True)
            return response
        has_pass = secrets.compare_digest(request.cookies.get(self._name, "").encode(), self._pass.encode())
        # A page on another local port counts as the same site, so the browser would send it the cookie.
        if not has_pass or request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return PlainTextResponse(CLOSED, 403)
        request.state.owner = LOCAL_OWNER
        return None
