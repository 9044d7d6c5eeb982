"""Reads a request's body from a handler that runs in a thread."""

from collections.abc import Iterator

from anyio import from_thread
from fastapi import Request
from starlette.requests import ClientDisconnect

from pipeline.errors import TooLargeError
from pipeline.media.source import UnreadableError


def bounded_body(request: Request, max_mb: int, what: str) -> bytes:
    body = bytearray()
    for chunk in body_of(request):
        body += chunk
        if len(body) > max_mb * 10**6:
            raise TooLargeError(f"{what} is at most {max_mb} MB.")
    return bytes(body)


def body_of(request: Request) -> Iterator[bytes]:
    """Yield the request's body in chunks. Call this from a handler that runs in a thread."""
    stream = request.stream()

    async def next_chunk() -> bytes:
        return await anext(stream, b"")

    try:
        yield from iter(lambda: from_thread.run(next_chunk), b"")
    except ClientDisconnect as error:
        raise UnreadableError("the upload", "it broke off") from error
