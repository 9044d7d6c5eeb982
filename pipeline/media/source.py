"""What every kind of file looks like once it is open."""

from dataclasses import dataclass
from typing import Protocol

from PIL import Image

from pipeline.conversation import MediaInfo
from pipeline.errors import FrametalkError

MAX_PIXELS = 250_000_000
TIME_DECIMALS = 4  # times are cache keys and are stored, so they are rounded once, here


@dataclass(frozen=True)
class Frame:
    time: float
    image: Image.Image  # RGB, upright, square pixels


class Source(Protocol):
    info: MediaInfo
    times: list[float]  # of every frame, ascending from 0

    def read(self, time: float) -> Frame:
        """The first frame at or after `time` that decodes. Quickest in ascending order."""

    def close(self) -> None: ...


class UnreadableError(FrametalkError):
    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"Cannot read {name}: {cause}.")


def check_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableError(name, f"{width}x{height} is over the limit of {MAX_PIXELS // 10**6} megapixels")
