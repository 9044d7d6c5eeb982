"""Defines the interface of an open photo or video, and the limits that apply to all media."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

from pipeline.conversation import MediaInfo
from pipeline.errors import FrametalkError

MAX_BYTES = 16 * 10**9
MAX_PIXELS = 250_000_000
MAX_SECONDS = 24 * 3600
TOO_LARGE = f"it is over the limit of {MAX_BYTES // 10**9} GB"
TIME_DECIMALS = 4  # times are cache keys and are stored, so they are rounded once, here


@dataclass(frozen=True)
class Frame:
    time: float
    image: Image.Image  # RGB, upright, square pixels


class MediaSource(Protocol):
    info: MediaInfo
    times: np.ndarray  # every frame's time in seconds, ascending from 0

    def read(self, time: float, edge: int | None = None) -> Frame:
        """Return the frame that a player shows at `time`, with its longer side at most `edge`.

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
