"""Restricts the desktop app's server to its own window.

Without this, any local user or web page could reach the loopback port.
"""

import secrets
from urllib.parse import urlencode

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from pipeline.owner import LOCAL_OWNER

CLOSED = "This Frametalk belongs to the window that it opened. Start `frametalk desktop` for a new one."


class DesktopAuthMiddleware:
    """Exchanges a single-use key in the URL for a cookie, and requires that cookie from then on.

    The key works only once because other users can read it in a browser's command line.
    """

    def __init__(self, app: ASGIApp, key: str, port: int) -> None:
        self._app, self._unused_keys = app, {key}
        # Cookies are shared across ports, and another Frametalk may be running on this host.
        self._cookie_name, self._cookie_value = f"frametalk-{port}", secrets.token_hex(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = (
            self._app if scope["type"] == "lifespan" else self._intercept(HTTPConnection(scope)) or self._app
        )
        await app(scope, receive, send)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        """Return a redirect or a rejection, or None to let the request through."""
        if (key := request.query_params.get("key")) in self._unused_keys:
            self._unused_keys.remove(key)
            rest = urlencode([item for item in request.query_params.multi_items() if item[0] != "key"])
            response = RedirectResponse(f"./?{rest}", 303)
            response.set_cookie(self._cookie_name, self._cookie_value, httponly=True)
            return response
        has_cookie = secrets.compare_digest(
            request.cookies.get(self._cookie_name, "").encode(), self._cookie_value.encode()
        )
        # A page on another local port counts as the same site, so the browser would send it the cookie.
        if not has_cookie or request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return PlainTextResponse(CLOSED, 403)
        request.state.owner = LOCAL_OWNER
        return None
