"""A prompt's KV blocks up to the end of each file in it, kept outside the pool so that they outlive it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pipeline.engine.contracts import Decoder
from pipeline.engine.prefix_cache import Atom, BlockPool, BlockTable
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


class Shelver:
    """Between one request's blocks and the shelf."""

    def __init__(
        self, shelf: Shelf, decoder: Decoder, pool: BlockPool, prompt: Prompt, atoms: Sequence[Atom]
    ) -> None:
        self._shelf, self._decoder, self._pool, self._atoms = shelf, decoder, pool, atoms
        self._ahead = _stretches(prompt, atoms, pool.block_size)
        self._sought: Stretch | None = None  # the last that was looked for

    def restore(self, table: BlockTable) -> bool:
        """Fill in the rest of the stretch that the table has reached, if the shelf has it."""
        first = table.length // self._pool.block_size  # the blocks before it may be shared
        self._ahead = [stretch for stretch in self._ahead if stretch.end > first]
        if not self._ahead or self._ahead[0] is self._sought:
            return False
        self._sought = stretch = self._ahead[0]
        if (saved := self._shelf.get(stretch)) is None:
            return False
        rest = {name: blocks[first - stretch.start :] for name, blocks in saved.items()}
        self._decoder.load_blocks(table.blocks[first : stretch.end], rest)
        self._pool.record(table, self._atoms[table.length : stretch.end * self._pool.block_size])
        return True

    def save(self, table: BlockTable) -> None:
        """Shelve the stretches that the last step completed."""
        while self._ahead and self._ahead[0].end * self._pool.block_size <= table.length:
            stretch = self._ahead.pop(0)
            self._shelf.put(stretch, self._decoder.save_blocks(table.blocks[stretch.start : stretch.end]))


def _stretches(prompt: Prompt, atoms: Sequence[Atom], block_size: int) -> list[Stretch]:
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
