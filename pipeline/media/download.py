"""A file from an http(s) URL, for the command line. The server fetches nothing."""

import re
from pathlib import Path
from urllib.parse import unquote

import httpx

from pipeline.errors import gist, writing
from pipeline.events import Progress, Report
from pipeline.media.source import MAX_BYTES, TOO_LARGE, UnreadableError
from pipeline.text import one_line

SILENCE_SECONDS = 30


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def download(url: str, folder: Path, report: Report) -> Path:
    """The file is named after the URL's last part."""
    name = one_line(re.sub(r"(?<=//)[^/]*@|[?#].*", "", url))  # without a password or a signature
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=SILENCE_SECONDS) as response:
            if not response.is_success:
                raise UnreadableError(name, f"the server answered with status {response.status_code}")
            if response.headers.get("content-type", "").startswith("text/html"):
                raise UnreadableError(name, "it is a web page; give the address of the file itself")
            total = int(response.headers.get("content-length", 0))
            if total > MAX_BYTES:
                raise UnreadableError(name, TOO_LARGE)
            last_part = unquote(name.rstrip("/").rpartition("/")[2])
            path = folder / (re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", last_part)[-60:].strip(". ") or "download")
            with writing(f"the download of {name}"), path.open("wb") as file:
                for chunk in response.iter_bytes():
                    if file.tell() + len(chunk) > MAX_BYTES:
                        raise UnreadableError(name, TOO_LARGE)
                    file.write(chunk)
                    if file.tell() >= 10**6:
                        report(Progress("Downloading, MB", file.tell() // 10**6, total // 10**6, path.name))
    except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
        raise UnreadableError(name, f"the download failed ({gist(error)})") from error
    return path
