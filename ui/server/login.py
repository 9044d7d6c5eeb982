"""Implements the routes for signing in and out."""

import time
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from ui.server.accounts import SESSION_SECONDS, Accounts
from ui.server.cookies import cookie
from ui.server.policy import Policy
from ui.server.templates import render

SESSION_COOKIE = "frametalk-session"
MAX_FAILURES = 10  # per minute, from one IP address
FormField = Annotated[str, Form()]


def login_routes(accounts: Accounts, policy: Policy) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    failures: list[tuple[float, str]] = []

    def form(problem: str = "", status: int = 200) -> Response:
        html = render("login", problem=problem, is_open=accounts.passwords, has_guests=policy.guests)
        return HTMLResponse(html, status, {"Retry-After": "60"} if status == 429 else None)

    def redirect(request: Request, to: str, session: str, seconds: int) -> Response:
        header = cookie(request, SESSION_COOKIE, session, seconds, policy.embedded)
        return RedirectResponse(to, 303, {"Set-Cookie": header})

    @router.get("/login")
    async def login_page() -> Response:
        return form()

    @router.post("/login")
    async def sign_in(
        request: Request, name: FormField = "", password: FormField = "", then: str = ""
    ) -> Response:
        address = request.client.host if request.client else ""
        failures[:] = [failure for failure in failures if failure[0] > time.monotonic() - 60]
        if sum(source == address for _, source in failures) >= MAX_FAILURES:
            return form("Too many tries; wait a minute.", 429)
        if (session := accounts.sign_in(name.strip(), password)) is None:
            failures.append((time.monotonic(), address))
            return form("That name and password do not match.", 401)
        # The URL is relative, so it can never redirect to another site.
        return redirect(request, f"./{then.lstrip('/')}", session, SESSION_SECONDS)

    @router.post("/logout")
    def sign_out(request: Request) -> Response:
        accounts.sign_out(request.cookies.get(SESSION_COOKIE, ""))
        return redirect(request, "login", "", 0)

    return router
