"""What every request passes: who is asking, and what the browser may do with the response."""

import hashlib
import ipaddress
import re
import secrets
from typing import cast
from urllib.parse import urlencode

from cachetools import FIFOCache
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pipeline.owner import Owner, OwnerKind
from ui.server.accounts import Accounts
from ui.server.cookies import cookie
from ui.server.errors import error_response, is_api
from ui.server.login import SESSION_COOKIE
from ui.server.policy import Policy

COOKIE = "frametalk"
COOKIE_SECONDS = 400 * 24 * 3600  # the most that browsers allow; renewed at every visit
OPEN_PATHS = ("/health", "/login")
NOT_FOR_GUESTS = ("/review", "/docs")  # besides the API
ANY_PROGRAM = Owner(OwnerKind.PLAIN, "api")  # the one owner of all API requests, where there are no keys

# Answers are escaped anyway. This makes sure that nothing on the page can reach another host.
# Gradio needs inline scripts and eval.
CONTENT_SECURITY_POLICY = (
    "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; object-src 'none'; base-uri 'self'; form-action 'self'"
)
# Gradio's own routes know no owners. These are closed, and the page's two streams are tied to theirs.
GRADIO_CLOSED = re.compile(r"/gradio_api/(file|upload|proxy|process_recording|call|stream|deep_link)")
GRADIO_STREAMS = ("/gradio_api/queue/data", "/gradio_api/heartbeat/")
MAX_STREAMS = 100_000


def owner_of(request: HTTPConnection) -> Owner:
    """An account's name, or a hash of a key or cookie: the database holds nothing that lets anybody in."""
    return cast(Owner, request.state.owner)


def user_of(request: HTTPConnection) -> str:
    """Empty without an account."""
    return str(request.state.user or "")


class AuthMiddleware:
    """Plain ASGI, so that streams pass through unbuffered and a disconnect is seen."""

    def __init__(self, app: ASGIApp, policy: Policy, accounts: Accounts, is_local: bool) -> None:
        self._app, self._policy, self._accounts, self._is_local = app, policy, accounts, is_local
        self._stream_owners = FIFOCache[str, Owner](MAX_STREAMS)  # by Gradio's session

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # the page uses none
            return await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, path = HTTPConnection(scope), scope["path"]
        known = re.fullmatch(r"[0-9a-f]{64}", request.cookies.get(COOKIE, ""))
        token = known[0] if known else secrets.token_hex(32)
        request.state.user = self._accounts.user_of(request.cookies.get(SESSION_COOKIE, ""))
        named = self._named_owner(request)
        request.state.owner = named or self._stranger(path, token)
        goes_by_cookie = not named and request.state.owner not in (None, ANY_PROGRAM)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # In a frame, another site could steer the clicks. A hosted one may have to allow that.
                unframed = "; frame-ancestors 'self'" * (self._is_local and not self._policy.embedded)
                headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY + unframed
                headers["X-Content-Type-Options"] = "nosniff"
                is_entrance = path == "/" or path.startswith("/review/")
                # Not for another site's POST, which comes without the cookie and would replace it.
                if is_entrance and scope["method"] == "GET" and goes_by_cookie:
                    renewed = cookie(request, COOKIE, token, COOKIE_SECONDS, self._policy.embedded)
                    headers.append("Set-Cookie", renewed)
            await send(message)

        app = self._rejection(request, lacks_cookie=goes_by_cookie and not known) or self._app
        return await app(scope, receive, send_guarded)

    def _named_owner(self, request: HTTPConnection) -> Owner | None:
        """The desktop's door has set one already."""
        if hasattr(request.state, "owner"):
            return owner_of(request)
        if request.state.user:
            return Owner(OwnerKind.ACCOUNT, request.state.user)
        return self._accounts.key_owner(request.headers.get("authorization", ""))

    def _stranger(self, path: str, token: str) -> Owner | None:
        browser = hashlib.sha256(token.encode()).hexdigest()
        if self._policy.guests:
            return (
                None if is_api(path) or path.startswith(NOT_FOR_GUESTS) else Owner(OwnerKind.GUEST, browser)
            )
        if self._policy.needs_credentials:
            return None
        return ANY_PROGRAM if is_api(path) else Owner(OwnerKind.PLAIN, browser)

    def _rejection(self, request: HTTPConnection, lacks_cookie: bool) -> Response | None:
        path, is_reading = request.scope["path"], request.scope["method"] in ("GET", "HEAD")
        if self._is_local and self._policy.admits_strangers and not self._is_own_name(request):
            return error_response(
                path, 403, "This server does not go by that name; its owner can add it with --public-host."
            )
        # A frame's cookie is also sent by the other frames on the same site, so they may not even read.
        is_fetched = self._policy.embedded and request.headers.get("sec-fetch-mode", "navigate") != "navigate"
        if (is_fetched or not is_reading) and _is_from_elsewhere(request, self._policy):
            return error_response(path, 403, "Requests from other sites are refused.")
        if request.state.owner is None and path not in OPEN_PATHS:
            if is_reading and "text/html" in request.headers.get("accept", ""):
                then = urlencode({"then": "?".join(filter(None, [path, request.url.query]))})
                return RedirectResponse(f"{'../' * (path.count('/') - 1)}login?{then}", 303)
            advice = "Send this server's key as a bearer token." if is_api(path) else "Sign in first."
            return error_response(path, 401, advice, code="invalid_api_key")
        if GRADIO_CLOSED.match(path) or (
            path.startswith(GRADIO_STREAMS) and not self._is_own_stream(request)
        ):
            return error_response(path, 404, "Not found.")
        if lacks_cookie and not is_reading and path not in OPEN_PATHS:
            advice = "open it in a tab of its own" if self._policy.embedded else "reload the page"
            return error_response(path, 403, f"Frametalk needs its cookie; allow it and {advice}.")
        return None

    def _is_own_stream(self, request: HTTPConnection) -> bool:
        """A stream's URL would otherwise be enough to read a chat. It is for whoever opened it first."""
        session = request.scope["path"].partition("/heartbeat/")[2] or request.query_params.get(
            "session_hash", ""
        )
        return self._stream_owners.setdefault(session[:64], owner_of(request)) == owner_of(request)

    def _is_own_name(self, request: HTTPConnection) -> bool:
        """Another site can point a name of its own at 127.0.0.1, and is then the same origin."""
        host = re.sub(r":\d*$", "", request.headers.get("host", "localhost")).lower()
        try:
            return bool(ipaddress.ip_address(host.strip("[]")))
        except ValueError:
            listed = (re.sub(r":\d+$", "", name).lower() for name in self._policy.public_host)
            return host == "localhost" or host.endswith(".localhost") or host in listed


def _is_from_elsewhere(request: HTTPConnection, policy: Policy) -> bool:
    """A browser sends Sec-Fetch-Site only to localhost and over HTTPS, but Origin with any POST."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    own = {request.headers.get("host"), request.headers.get("x-forwarded-host"), *policy.public_host}
    return origin is not None and origin.partition("://")[2] not in own
