"""Decodes an animated GIF, PNG, WebP or AVIF as a video."""

import hashlib
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from pipeline.conversation import Box, MediaInfo
from pipeline.media import budget
from pipeline.media.image_file import (
    PIXEL_BYTES,
    ImageData,
    decoding_bytes,
    describe,
    mime_of,
    open_header,
    translate_errors,
)
from pipeline.media.rgb import conversion_bytes, upright_rgb, upright_size
from pipeline.media.source import TIME_DECIMALS, Frame, Size, cut_short_notice, frame_index

DEFAULT_DURATION_MS = 100  # as in browsers


@dataclass(frozen=True)
class Timeline:
    """What is known about an animation only after all its frames have been decoded."""

    size: Size  # upright
    durations: tuple[float, ...]  # in seconds, for each frame that decodes
    is_complete: bool


class AnimationSource:
    def __init__(self, file: ImageData, name: str, timeline: Timeline | None = None) -> None:
        """Without `timeline`, every frame is decoded, unless the same content was opened recently."""
        self._name = name
        self.timeline = timeline = timeline or _read_timeline(file)
        self._image = open_header(file)
        ends = np.cumsum([0, *timeline.durations]).round(TIME_DECIMALS)
        self.times, duration = ends[:-1], float(ends[-1])
        notices = () if timeline.is_complete else (cut_short_notice(name, duration),)
        self.info = MediaInfo("video", *timeline.size, duration, mime_of(self._image), notices)

    def size_at(self, time: float) -> Size:
        return self.timeline.size

    def read(self, time: float, edge: int | None = None, box: Box | None = None) -> Frame:
        index, image = frame_index(self, time), self._image
        num_bytes = _frame_bytes(image) + conversion_bytes(image, image.size, edge, box)
        with translate_errors(self._name, describe(self.info.mime)), budget.reserve(num_bytes):
            image.seek(index)
            return Frame(float(self.times[index]), upright_rgb(image, edge, box))

    def close(self) -> None:
        self._image.close()


@dataclass(frozen=True)
class _Content:
    """A file as a cache key. The path is not compared, because an upload is renamed after it is probed."""

    sha256: str
    path: Path = field(compare=False)


def _read_timeline(file: ImageData) -> Timeline:
    if isinstance(file, bytes):  # a cache key would keep them in memory
        return _scan(file)
    with file.open("rb") as opened:
        return _cached_scan(_Content(hashlib.file_digest(opened, "sha256").hexdigest(), file))


@lru_cache(maxsize=16)
def _cached_scan(content: _Content) -> Timeline:
    return _scan(content.path)


def _scan(file: ImageData) -> Timeline:
    durations: list[float] = []
    with closing(open_header(file)) as image:
        for index in count():
            try:
                with budget.reserve(_frame_bytes(image)):
                    try:
                        image.seek(index)
                    except EOFError:
                        break
                    image.load()  # WebP reports a frame's duration only after decoding it
                    if index == 0:
                        size = upright_size(image)
            except (OSError, SyntaxError, IndexError):
                if not durations:
                    raise
                return Timeline(size, tuple(durations), is_complete=False)
            durations.append((image.info.get("duration") or DEFAULT_DURATION_MS) / 1000)
    return Timeline(size, tuple(durations), is_complete=True)


def _frame_bytes(image: Image.Image) -> int:
    """Estimate the memory of decoding a frame, which is drawn over a copy of the frame before."""
    return decoding_bytes(image) + 2 * PIXEL_BYTES * image.width * image.height
