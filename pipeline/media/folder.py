"""Reads a folder of numbered frames as a video. It is stored as one tar file of the unmodified images."""

import json
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from pipeline.conversation import Box, MediaInfo
from pipeline.media.file_types import too_large
from pipeline.media.image import open_image
from pipeline.media.source import (
    MAX_BYTES,
    MAX_SECONDS,
    TIME_DECIMALS,
    Frame,
    MediaSource,
    Size,
    UnreadableError,
    frame_index,
    too_long,
)
from pipeline.settings import MAX_FPS
from pipeline.strings import one_line, pluralize

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".avif", ".heic", ".heif", ".tif", ".tiff", ".bmp", ".gif")
MANIFEST = "frametalk-frames.json"  # the first tar member, so this name also serves as the magic bytes
MIME = "application/x-tar"


class FrameSequence:
    def __init__(self, name: str, frames: list[Callable[[], bytes]], fps: float, notices: list[str]) -> None:
        if len(frames) / fps > MAX_SECONDS:
            raise too_long(name, "a folder of frames")
        self._name = name
        self._frames = frames
        self.times = (np.arange(len(frames)) / fps).round(TIME_DECIMALS)
        duration = round(len(frames) / fps, TIME_DECIMALS)
        self.info = MediaInfo("video", *self.size_at(0), duration, MIME, tuple(notices))

    def size_at(self, time: float) -> Size:
        with closing(self._open(frame_index(self, time))) as source:
            return source.size_at(0)

    def read(self, time: float, edge: int | None = None, box: Box | None = None) -> Frame:
        index = frame_index(self, time)
        with closing(self._open(index)) as source:
            return replace(source.read(0, edge, box), time=float(self.times[index]))

    def close(self) -> None:
        pass  # no file stays open

    def _open(self, index: int) -> MediaSource:
        name = f"frame {index + 1} of {self._name}"
        source = open_image(self._frames[index](), name)
        if source is None:
            raise UnreadableError(name, "it is not an image")
        return source


def open_folder(folder: Path, name: str, fps: float) -> FrameSequence:
    paths, notices = _list_frames(folder, name)
    return FrameSequence(name, [partial(_read, path) for path in paths], fps, notices)


def pack(folder: Path, name: str, fps: float) -> Iterator[bytes]:
    """Yield the folder as a tar archive.

    The same frames at the same rate give the same bytes, whatever the frames' file names and dates.
    """
    paths, notices = _list_frames(folder, name)
    manifest = json.dumps({"fps": fps, "notices": notices}).encode()
    for index, data in enumerate(chain([manifest], map(_read, paths))):
        header = tarfile.TarInfo(str(index) if index else MANIFEST)
        header.size = len(data)
        yield header.tobuf(tarfile.USTAR_FORMAT) + data + bytes(-len(data) % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def open_packed(path: Path, name: str) -> FrameSequence | None:
    """Open an archive that `pack` wrote. Return None for any other file."""
    with path.open("rb") as file:
        if file.read(len(MANIFEST)) != MANIFEST.encode():
            return None
    try:
        with tarfile.open(path, "r:") as archive:
            manifest, *frames = (partial(_read, path, member.offset_data, member.size) for member in archive)
        metadata = _Manifest.model_validate_json(manifest())
        return FrameSequence(name, list(frames), metadata.fps, metadata.notices)
    except (tarfile.TarError, ValueError, IndexError) as error:
        raise UnreadableError(name, "its frames are damaged") from error


class _Manifest(BaseModel):
    fps: float = Field(gt=0, le=MAX_FPS)
    notices: list[str]


def _read(path: Path, offset: int = 0, size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise UnreadableError(one_line(path.name), str(error.strerror).lower()) from error


def _list_frames(folder: Path, name: str) -> tuple[list[Path], list[str]]:
    """Return the frames' paths in order, and a notice if any images were skipped for having no number."""
    try:
        pictures = [p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != "."]
        if (size := sum(path.stat().st_size for path in pictures)) > MAX_BYTES:
            raise too_large(name, "a folder of frames", size, MAX_BYTES)
    except OSError as error:
        raise UnreadableError(name, str(error.strerror).lower()) from error
    frames: dict[tuple[int, ...], Path] = {}
    unnumbered = []
    for path in sorted(pictures):
        numbers = tuple(map(int, re.findall(r"\d+", path.stem)))
        if not numbers:
            unnumbered.append(path)
            continue
        other = frames.get(numbers) or next(iter(frames.values()), path)
        if numbers in frames or _name_pattern(other) != _name_pattern(path):
            cause = f"{other.name} and {path.name} are not of one series of frames"
            raise UnreadableError(name, one_line(cause))
        frames[numbers] = path
    if not frames:
        raise UnreadableError(name, "it is a folder with no numbered pictures")
    notices = []
    if unnumbered:
        how_many = pluralize(len(unnumbered), "picture")
        notices.append(f"Left out of {name}: {how_many} with no number, such as {unnumbered[0].name}.")
    return [frames[numbers] for numbers in sorted(frames)], list(map(one_line, notices))


def _name_pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.stem.casefold())
