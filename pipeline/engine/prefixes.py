"""A prompt's KV blocks up to the end of each file in it, kept outside the pool so that they outlive it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pipeline.engine.blocks import Atom
from pipeline.engine.prompt import Prompt, Visual


@dataclass(frozen=True)
class Stretch:
    """The full blocks from the end of one file to the end of the next."""

    sha256: str  # of the file that it ends in
    key: str  # a hash of the prompt up to its end
    start: int  # in blocks
    end: int


class Shelf(Protocol):
    """Holds what `Decoder.save_blocks` gives. It may lose anything."""

    def get(self, stretch: Stretch) -> dict[str, np.ndarray] | None: ...

    def put(self, stretch: Stretch, blocks: dict[str, np.ndarray]) -> None: ...


def stretches(prompt: Prompt, atoms: Sequence[Atom], block_size: int) -> list[Stretch]:
    """Each stops short of its file's last position, so it holds nothing of the question that follows."""
    found: list[Stretch] = []
    digest, position, start = hashlib.sha256(), 0, 0
    for segment in prompt.segments:
        position += len(segment)
        end = (position - 1) // block_size
        if isinstance(segment, Visual) and segment.number == segment.count and end > start:
            digest.update(repr(atoms[start * block_size : end * block_size]).encode())
            found.append(Stretch(segment.sha256, digest.hexdigest(), start, end))
            start = end
    return found
