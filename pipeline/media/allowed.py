"""Restricts the URLs and paths that a client may ask the server to read: listed hosts and one folder."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from pipeline.errors import FrametalkError
from pipeline.media.download import fetching, name_of
from pipeline.media.source import UnreadableError
from pipeline.strings import one_line

FETCH_SECONDS = 60


@dataclass(frozen=True)
class MediaAllowlist:
    hosts: Sequence[str] = ()  # each is "host:port", or a bare host name for ports 80 and 443
    root: Path | None = None
    max_fetched_bytes: int = 0

    def fetch(self, url: str) -> Iterator[bytes]:
        def check(request: httpx.Request) -> None:
            host = request.url.netloc.decode().lower()
            if host not in map(str.lower, self.hosts):
                raise UnreadableError(name_of(url), f"{host} is not one of this server's --fetch-host")

        with fetching(url, self.max_fetched_bytes, FETCH_SECONDS, check) as (_, chunks):
            yield from chunks

    def path(self, name: str) -> Path:
        if self.root is None:
            raise FrametalkError("This server takes no paths; its owner can allow some with --media-root.")
        with suppress(OSError, ValueError, RuntimeError):
            path = (self.root / name).resolve()
            if path.is_relative_to(self.root.resolve()) and path.is_file():
                return path
        # Missing and forbidden paths get the same error, so that a client cannot probe for other files.
        raise UnreadableError(one_line(name)[:200], "it is not a file under --media-root")
