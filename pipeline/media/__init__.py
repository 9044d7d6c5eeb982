"""Decodes media files into upright RGB frames with exact timestamps.

A file's format is detected from its content, never from its extension.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pipeline.conversation import MediaInfo
from pipeline.media import folder, text_size
from pipeline.media.image import open_image
from pipeline.media.source import MAX_BYTES, TOO_LARGE, MediaSource, UnreadableError
from pipeline.media.subtitles import SUBTITLES, are_subtitles
from pipeline.media.video import VideoSource
from pipeline.settings import DEFAULT_FPS


def open_media(path: Path, name: str, fps: float = DEFAULT_FPS) -> MediaSource:
    """Open a video, an image or a folder of frames.

    `name` identifies the file in error messages. `fps` applies only to a folder of frames.
    """
    if path.is_dir():
        return folder.open_folder(path, name, fps)
    check_file(path, name)
    return open_image(path, name) or folder.open_packed(path, name) or VideoSource(path, name)


def probe(path: Path, name: str, fps: float = DEFAULT_FPS) -> MediaInfo:
    """Return a file's metadata. Unlike `open_media`, this also accepts a subtitle file."""
    try:
        with closing(open_media(path, name, fps)) as source:
            if source.info.kind != "image":
                return source.info
            return replace(
                source.info, letter_height=text_size.letter_height(source.read(0, text_size.EDGE).image)
            )
    except UnreadableError:
        if are_subtitles(path, name):
            return SUBTITLES
        raise


def read_chunks(path: Path, name: str, fps: float) -> Iterator[bytes]:
    """Yield a file's bytes. A folder of frames is packed into a tar archive."""
    if path.is_dir():
        yield from folder.pack(path, name, fps)
        return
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
