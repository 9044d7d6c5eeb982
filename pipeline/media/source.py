"""Defines the interface of an open photo or video, and the limits that apply to all media."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from pipeline.conversation import Box, MediaInfo
from pipeline.errors import FrametalkError

MAX_BYTES = 16 * 10**9
MAX_PIXELS = 250_000_000
MAX_ORDINARY_PIXELS = 25_000_000  # a larger image is huge, and is never returned whole at full size
SHRUNK_PIXELS = 17_000_000  # what a huge image is shrunk to; Qwen3-VL takes the most, 16.8 megapixels
MAX_SECONDS = 24 * 3600
TOO_LARGE = f"it is over the limit of {MAX_BYTES // 10**9} GB"
TIME_DECIMALS = 4  # times are cache keys and are stored, so they are rounded once, here

Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class Frame:
    time: float
    image: Image.Image  # RGB, upright, square pixels


class MediaSource(Protocol):
    times: np.ndarray  # every frame's time in seconds, ascending from 0

    @property
    def info(self) -> MediaInfo: ...

    def size_at(self, time: float) -> Size:
        """Return the full size of the frame at `time`. It can change within one video."""

    def read(self, time: float, edge: int | None = None, box: Box | None = None) -> Frame:
        """Return the frame that a player shows at `time`, with its longer side at most `edge`.

        `box` selects a part of the full-size frame. Without `edge`, only a huge result is shrunk.
        A damaged frame is replaced by the next that decodes. Reading is fastest in ascending order of time.
        """

    def close(self) -> None: ...


class UnreadableError(FrametalkError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"Cannot read {name}: {cause}.")
        self._parts = name, cause

    def __reduce__(self) -> tuple[type, tuple[str, str]]:
        return type(self), self._parts  # picklable, so that a Ray replica can return this error


class NoPictureError(UnreadableError):
    """The file is sound alone, or subtitles."""


def frame_index(source: MediaSource, time: float) -> int:
    """Return the index of the frame that a player shows at `time`."""
    return max(int(np.searchsorted(source.times, round(time, TIME_DECIMALS), "right")) - 1, 0)


def on_screen(source: MediaSource, time: float) -> float:
    """Return the timestamp of the frame that a player shows at `time`."""
    return float(source.times[frame_index(source, time)])


def fitted(width: float, height: float, edge: int | None) -> tuple[int, int]:
    """Scale a size down, keeping its aspect ratio, so that its longer side is at most `edge`."""
    scale = min(edge / max(width, height), 1) if edge else 1
    return max(round(width * scale), 1), max(round(height * scale), 1)


def is_huge(size: Size) -> bool:
    return math.prod(size) > MAX_ORDINARY_PIXELS


def output_size(size: Size, edge: int | None) -> Size:
    """Return the size at which `MediaSource.read` returns a frame, or a part of one, of this size."""
    if edge is None and is_huge(size):
        edge = math.floor(max(size) * math.sqrt(SHRUNK_PIXELS / math.prod(size)))
    return fitted(*size, edge)


def corners(box: Box) -> tuple[int, int, int, int]:
    """Return a box as Pillow takes it: left, top, right and bottom."""
    x, y, width, height = box
    return x, y, x + width, y + height


def check_size(name: str, description: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UnreadableError(
            name, f"it is {description} of {width}x{height}, which is over the limit of {limit}"
        )


def too_long(name: str, description: str) -> UnreadableError:
    return UnreadableError(name, f"it is {description} that is over the limit of {MAX_SECONDS // 3600} hours")


def cut_short_notice(name: str, duration: float) -> str:
    return f"{name} is cut short; only its first {duration:.1f} seconds could be read."
