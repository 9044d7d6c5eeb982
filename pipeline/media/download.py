"""Downloads a file from an http(s) URL."""

import math
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import httpx

from pipeline.errors import error_summary, writing
from pipeline.events import Progress, ProgressCallback
from pipeline.media.source import MAX_BYTES, UnreadableError
from pipeline.strings import format_bytes, one_line

IDLE_TIMEOUT_SECONDS = 30


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def name_of(url: str) -> str:
    """Return the URL without its credentials, query and fragment, which may hold secrets."""
    return one_line(re.sub(r"(?<=//)[^/]*@|[?#].*", "", url))


def download(url: str, folder: Path, on_progress: ProgressCallback) -> Path:
    """Download the URL into `folder`. The file is named after the last segment of the URL's path."""
    last_part = unquote(name_of(url).rstrip("/").rpartition("/")[2])
    path = folder / (re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", last_part)[-60:].strip(". ") or "download")
    with (
        fetching(url) as (total, chunks),
        writing(f"the download of {name_of(url)}"),
        path.open("wb") as file,
    ):
        for chunk in chunks:
            file.write(chunk)
            if file.tell() >= 10**6:
                on_progress(Progress("Downloading, MB", file.tell() // 10**6, total // 10**6, path.name))
    return path


@contextmanager
def fetching(
    url: str,
    max_bytes: int = MAX_BYTES,
    max_seconds: float = math.inf,
    check: Callable[[httpx.Request], None] = lambda request: None,
) -> Iterator[tuple[int, Iterator[bytes]]]:
    """Open the URL, and yield (Content-Length or 0, the body's chunks).

    `check` is called before every request is sent, including redirects, and may raise to refuse it.
    """
    name, deadline = name_of(url), time.monotonic() + max_seconds

    def check_limits(size: int) -> None:
        if size > max_bytes:
            raise UnreadableError(name, f"it is over the limit of {format_bytes(max_bytes)}")
        if time.monotonic() > deadline:
            raise UnreadableError(name, f"it took over {max_seconds} seconds")

    def chunks(response: httpx.Response) -> Iterator[bytes]:
        size = 0
        for chunk in response.iter_bytes():
            check_limits(size := size + len(chunk))
            yield chunk

    try:
        with httpx.Client(timeout=IDLE_TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"}) as client:
            request = client.build_request("GET", url)
            # Follow redirects manually, because httpx would read each redirect's body with no size limit.
            for _ in range(client.max_redirects):
                check(request)
                check_limits(0)
                response = client.send(request, stream=True)
                if response.next_request is None:
                    break
                response.close()
                request = response.next_request
            if not response.is_success:
                raise UnreadableError(name, f"the server answered with status {response.status_code}")
            if response.headers.get("content-type", "").startswith("text/html"):
                raise UnreadableError(name, "it is a web page; give the address of the file itself")
            check_limits(total := int(response.headers.get("content-length", 0)))
            yield total, chunks(response)
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise UnreadableError(name, f"the download failed ({error_summary(error)})") from error
