"""A file to upright RGB frames with true times. Files are told apart by content, never by extension."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from pipeline.conversation import MediaInfo
from pipeline.media.image import open_image
from pipeline.media.source import Source, UnreadableError
from pipeline.media.video import VideoSource

MAX_BYTES = 16 * 10**9
TOO_LARGE = f"it is over the limit of {MAX_BYTES // 10**9} GB"


def open_media(path: Path, name: str) -> Source:
    """`name` is what errors call the file."""
    check_file(path, name)
    return open_image(path, name) or VideoSource(path, name)


def probe(path: Path, name: str) -> MediaInfo:
    with closing(open_media(path, name)) as source:
        if source.info.kind == "image":
            source.read(0)  # a header can be whole where the picture is not
        return source.info


def read_chunks(path: Path, name: str) -> Iterator[bytes]:
    check_file(path, name)
    with path.open("rb") as file:
        yield from iter(lambda: file.read(2**20), b"")


def check_file(path: Path, name: str) -> None:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise UnreadableError(name, "it is not a file")
        path.open("rb").close()
    except OSError as error:
        raise UnreadableError(name, str(error.strerror).lower()) from error
    if size == 0:
        raise UnreadableError(name, "the file is empty")
    if size > MAX_BYTES:
        raise UnreadableError(name, TOO_LARGE)
