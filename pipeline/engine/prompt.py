"""What a family hands to the engine: token ids and visual spans, with their positions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.engine.prefix_cache import TokenKey


@dataclass(frozen=True)
class VisualSpan:
    """One encoding unit's place in a prompt."""

    sha256: str  # of the file
    variant: str  # with the hash, everything that decides the pixels
    length: int  # tokens
    pixels: Callable[[], np.ndarray]  # called only when no cache has the unit
    name: str  # of the file, for progress; with `number` of `count` units
    number: int
    count: int
    time: float | None = None  # None for an image, however many tiles it has
    frames: int = 1  # that go into it; `time` is the last one's
    # Frames that may be encoded by what changed since the one before. `variant` covers all the earlier ones.
    previous: "VisualSpan | None" = field(default=None, compare=False, repr=False)
    is_followed: bool = False
    is_tiled: bool = False  # its pixels are a stack, each of which goes through the tower by itself
    assemble: Callable[[np.ndarray], np.ndarray] = np.asarray  # the tower's features to its embeddings
    grid: tuple[int, int, int] = (0, 1, 1)  # where positions have three parts: its time, rows and columns

    @property
    def key(self) -> str:
        return f"{self.sha256} {self.variant}"

    def __len__(self) -> int:
        return self.length


Segment = Sequence[int] | VisualSpan


@dataclass(frozen=True)
class Prompt:
    segments: Sequence[Segment]
    positions: np.ndarray  # [axes, tokens]

    def __len__(self) -> int:
        return self.positions.shape[1]

    def token_keys(self) -> list[TokenKey]:
        token_keys: list[TokenKey] = []
        for segment in self.segments:
            if isinstance(segment, VisualSpan):
                key = segment.key
                token_keys += [(key, offset) for offset in range(segment.length)]
            else:
                token_keys += segment
        return token_keys

    def between(self, start: int, end: int) -> Iterator[tuple[Segment, slice]]:
        """Each segment that reaches into [start, end), with the part of it that does."""
        offset = 0
        for segment in self.segments:
            if max(start, offset) < min(end, offset + len(segment)):
                yield segment, slice(max(start - offset, 0), end - offset)
            offset += len(segment)

    def answer_position(self, index: int) -> np.ndarray:
        """[axes, 1]. Text continues on every axis from the prompt's highest position."""
        return np.full((len(self.positions), 1), self.positions.max() + 1 + index)

    def through_media(self) -> "Prompt":
        """The part that is known before the question is typed."""
        last = max(i for i, segment in enumerate(self.segments) if isinstance(segment, VisualSpan))
        segments = self.segments[: last + 1]
        return Prompt(segments, self.positions[:, : sum(map(len, segments))])
