"""Authenticates every request, rejects cross-site requests, and adds security headers to responses."""

import hashlib
import ipaddress
import re
import secrets
from typing import cast
from urllib.parse import urlencode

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
COOKIE_SECONDS = 400 * 24 * 3600  # the longest lifetime that browsers allow; renewed on every visit
OPEN_PATHS = ("/health", "/login")
NOT_FOR_GUESTS = ("/review", "/docs")  # in addition to the API
# This owns all API requests when the server requires no credentials.
ANONYMOUS_API_OWNER = Owner(OwnerKind.PLAIN, "api")

# Answers are already escaped. This policy also ensures that nothing on the page can reach another host.
# Gradio needs inline scripts and eval.
CONTENT_SECURITY_POLICY = (
    "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; object-src 'none'; base-uri 'self'; form-action 'self'"
)
# Gradio's routes for files and events do not check ownership, and the page uses none of them.
GRADIO_BLOCKED = re.compile(
    r"/gradio_api/(file|upload|proxy|process_recording|call|stream|deep_link|queue/data|heartbeat)"
)


def owner_of(request: HTTPConnection) -> Owner:
    """Return the request's owner.

    An owner is an account name, or the hash of a key or cookie, so the database holds no credentials.
    """
    return cast(Owner, request.state.owner)


def user_of(request: HTTPConnection) -> str:
    """Return the name of the signed-in account, or an empty string if nobody is signed in."""
    return str(request.state.user or "")


def browser_owners_of(request: HTTPConnection) -> list[Owner]:
    """Return what a signed-in browser owns by its cookie, from a time without accounts or as a guest."""
    kinds = (OwnerKind.PLAIN, OwnerKind.GUEST) if user_of(request) else ()
    return [Owner(kind, request.state.browser) for kind in kinds]


class AuthMiddleware:
    """Sets each request's owner, or rejects the request.

    This is plain ASGI middleware, so that streams pass through unbuffered and handlers see disconnects.
    """

    def __init__(self, app: ASGIApp, policy: Policy, accounts: Accounts, is_local: bool) -> None:
        self._app, self._policy, self._accounts, self._is_local = app, policy, accounts, is_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # The pages use no WebSockets.
            return await send({"type": "websocket.close"})
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, path = HTTPConnection(scope), scope["path"]
        valid_cookie = re.fullmatch(r"[0-9a-f]{64}", request.cookies.get(COOKIE, ""))
        token = valid_cookie[0] if valid_cookie else secrets.token_hex(32)
        request.state.user = self._accounts.user_of(request.cookies.get(SESSION_COOKIE, ""))
        request.state.browser = hashlib.sha256(token.encode()).hexdigest()
        authenticated = self._authenticated_owner(request)
        request.state.owner = authenticated or self._anonymous_owner(path, request.state.browser)
        uses_cookie = not authenticated and request.state.owner not in (None, ANONYMOUS_API_OWNER)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                # Forbid framing to prevent clickjacking. A hosted server may have to allow it.
                forbids_framing = self._is_local and not self._policy.embedded
                frame_policy = "; frame-ancestors 'self'" if forbids_framing else ""
                headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY + frame_policy
                headers["X-Content-Type-Options"] = "nosniff"
                is_page = path == "/" or path.startswith("/review/")
                # Only a GET sets the cookie. A cross-site POST arrives without it, and would replace it.
                if is_page and scope["method"] == "GET" and uses_cookie:
                    renewed = cookie(request, COOKIE, token, COOKIE_SECONDS, self._policy.embedded)
                    headers.append("Set-Cookie", renewed)
            await send(message)

        app = self._rejection(request, lacks_cookie=uses_cookie and not valid_cookie) or self._app
        return await app(scope, receive, send_with_headers)

    def _authenticated_owner(self, request: HTTPConnection) -> Owner | None:
        """Return the owner that `DesktopAuthMiddleware`, a session or an API key identifies, if any."""
        if hasattr(request.state, "owner"):
            return owner_of(request)
        if request.state.user:
            return Owner(OwnerKind.ACCOUNT, request.state.user)
        return self._accounts.key_owner(request.headers.get("authorization", ""))

    def _anonymous_owner(self, path: str, browser: str) -> Owner | None:
        """Return the owner for a request without credentials, or None if credentials are required."""
        if self._policy.guests:
            return (
                None if is_api(path) or path.startswith(NOT_FOR_GUESTS) else Owner(OwnerKind.GUEST, browser)
            )
        if self._policy.needs_credentials:
            return None
        return ANONYMOUS_API_OWNER if is_api(path) else Owner(OwnerKind.PLAIN, browser)

    def _rejection(self, request: HTTPConnection, lacks_cookie: bool) -> Response | None:
        path, is_reading = request.scope["path"], request.scope["method"] in ("GET", "HEAD")
        if self._is_local and self._policy.allows_anonymous and not self._is_allowed_host(request):
            return error_response(
                path, 403, "This server does not go by that name; its owner can add it with --public-host."
            )
        # Other frames on the embedding site also send this frame's cookie, so even their reads are refused.
        is_fetched = self._policy.embedded and request.headers.get("sec-fetch-mode", "navigate") != "navigate"
        if (is_fetched or not is_reading) and _is_cross_origin(request, self._policy):
            return error_response(path, 403, "Requests from other sites are refused.")
        if request.state.owner is None and path not in OPEN_PATHS:
            if is_reading and "text/html" in request.headers.get("accept", ""):
                then = urlencode({"then": "?".join(filter(None, [path, request.url.query]))})
                return RedirectResponse(f"{'../' * (path.count('/') - 1)}login?{then}", 303)
            advice = "Send this server's key as a bearer token." if is_api(path) else "Sign in first."
            return error_response(path, 401, advice, code="invalid_api_key")
        if GRADIO_BLOCKED.match(path):
            return error_response(path, 404, "Not found.")
        if lacks_cookie and not is_reading and path not in OPEN_PATHS:
            advice = "open it in a tab of its own" if self._policy.embedded else "reload the page"
            return error_response(path, 403, f"Frametalk needs its cookie; allow it and {advice}.")
        return None

    def _is_allowed_host(self, request: HTTPConnection) -> bool:
        """Check the Host header, to prevent DNS rebinding.

        Another site could point its own name at 127.0.0.1, and would then count as the same origin.
        """
        host = re.sub(r":\d*$", "", request.headers.get("host", "localhost")).lower()
        try:
            return bool(ipaddress.ip_address(host.strip("[]")))
        except ValueError:
            listed = (re.sub(r":\d+$", "", name).lower() for name in self._policy.public_host)
            return host == "localhost" or host.endswith(".localhost") or host in listed


def _is_cross_origin(request: HTTPConnection, policy: Policy) -> bool:
    """Return whether the request comes from another origin.

    Browsers send Sec-Fetch-Site only to localhost and over HTTPS. The fallback is Origin, which they send
    with every POST.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    own_hosts = {request.headers.get("host"), request.headers.get("x-forwarded-host"), *policy.public_host}
    return origin is not None and origin.partition("://")[2] not in own_hosts
