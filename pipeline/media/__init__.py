"""Decodes media files into upright RGB frames with exact timestamps.

A file's format is detected from its content, never from its extension.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from pipeline.conversation import MediaInfo
from pipeline.media import file_types, folder, text_size
from pipeline.media.animation import Timeline
from pipeline.media.audio import probe_sound
from pipeline.media.image import open_image
from pipeline.media.photo import PhotoSource
from pipeline.media.source import MAX_BYTES, MediaSource, NoPictureError, UnreadableError
from pipeline.media.strips import legible_edge
from pipeline.media.subtitles import SUBTITLES, are_subtitles, read_subtitles
from pipeline.media.video import VideoSource
from pipeline.settings import DEFAULT_FPS


def open_media(
    path: Path, name: str, fps: float = DEFAULT_FPS, timeline: Timeline | None = None
) -> MediaSource:
    """Open a video, an image or a folder of frames.

    `name` identifies the file in error messages. `fps` applies only to a folder of frames.
    `timeline` applies only to an animation, and saves decoding all its frames.
    """
    if path.is_dir():
        return folder.open_folder(path, name, fps)
    check_file(path, name)
    try:
        return open_image(path, name, timeline) or folder.open_packed(path, name) or VideoSource(path, name)
    except UnreadableError as error:
        if are_subtitles(path):
            raise NoPictureError(name, "it is a subtitle file, and has no picture") from error
        raise


def probe(path: Path, name: str, fps: float = DEFAULT_FPS) -> MediaInfo:
    """Return a file's metadata. Unlike `open_media`, this also accepts sound alone and a subtitle file."""
    try:
        source = open_media(path, name, fps)
    except NoPictureError:
        if not are_subtitles(path):
            return probe_sound(path, name)
        read_subtitles(path, name)
        return SUBTITLES
    with closing(source):
        if not isinstance(source, PhotoSource):
            return source.info
        image = source.read(0, legible_edge(*source.stored_size, text_size.EDGE)).image
        return replace(source.info, letter_height=text_size.letter_height(image))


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
        raise file_types.too_large(name, file_types.describe(path), size, MAX_BYTES)
