"""A visitor's or an account's cookie, which may have to work in another site's frame."""

from starlette.requests import HTTPConnection


def cookie(request: HTTPConnection, name: str, value: str, seconds: int, is_embedded: bool) -> str:
    """A Set-Cookie header. In another site's frame, browsers keep only one that is partitioned by that site.

    Starlette writes that attribute only on Python 3.14.
    """
    usual = "SameSite=Lax" + "; Secure" * (request.scope["scheme"] == "https")
    reach = "SameSite=None; Secure; Partitioned" if is_embedded else usual
    return f"{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; {reach}"
