"""Builds visitor and session cookies, which may have to work inside another site's iframe."""

from starlette.requests import HTTPConnection


def cookie(request: HTTPConnection, name: str, value: str, seconds: int, is_embedded: bool) -> str:
    """Return the value of a Set-Cookie header.

    Inside another site's iframe, browsers keep only Partitioned cookies. The header is built here because
    Starlette supports that attribute only on Python 3.14.
    """
    if is_embedded:
        attributes = "SameSite=None; Secure; Partitioned"
    elif request.scope["scheme"] == "https":
        attributes = "SameSite=Lax; Secure"
    else:
        attributes = "SameSite=Lax"
    return f"{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; {attributes}"
