"""A prompt's KV blocks up to the end of each file in it, kept outside the pool so that they outlive it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pipeline.engine.contracts import Decoder
from pipeline.engine.prefix_cache import BlockPool, BlockTable, TokenKey
from pipeline.engine.prompt import Prompt, VisualSpan


@dataclass(frozen=True)
class BlockRange:
    """The full blocks from the end of one file to the end of the next."""

    sha256: str  # of the file that it ends in
    key: str  # a hash of the prompt up to its end
    start: int  # in blocks
    end: int


class KVStore(Protocol):
    """Holds what `Decoder.save_blocks` gives. It may lose anything."""

    def get(self, block_range: BlockRange) -> dict[str, np.ndarray] | None: ...

    def put(self, block_range: BlockRange, blocks: dict[str, np.ndarray]) -> None: ...


class KVOffloader:
    """Between one request's blocks and the shelf."""

    def __init__(
        self,
        kv_store: KVStore,
        decoder: Decoder,
        pool: BlockPool,
        prompt: Prompt,
        token_keys: Sequence[TokenKey],
    ) -> None:
        self._kv_store, self._decoder, self._pool, self._token_keys = kv_store, decoder, pool, token_keys
        self._ahead = _block_ranges(prompt, token_keys, pool.block_size)
        self._sought: BlockRange | None = None  # the last that was looked for

    def restore(self, table: BlockTable) -> bool:
        """Fill in the rest of the stretch that the table has reached, if the shelf has it."""
        first = table.length // self._pool.block_size  # the blocks before it may be shared
        self._ahead = [block_range for block_range in self._ahead if block_range.end > first]
        if not self._ahead or self._ahead[0] is self._sought:
            return False
        self._sought = block_range = self._ahead[0]
        if (saved := self._kv_store.get(block_range)) is None:
            return False
        rest = {name: blocks[first - block_range.start :] for name, blocks in saved.items()}
        self._decoder.load_blocks(table.blocks[first : block_range.end], rest)
        self._pool.record(table, self._token_keys[table.length : block_range.end * self._pool.block_size])
        return True

    def save(self, table: BlockTable) -> None:
        """Shelve the stretches that the last step completed."""
        while self._ahead and self._ahead[0].end * self._pool.block_size <= table.length:
            block_range = self._ahead.pop(0)
            self._kv_store.put(
                block_range, self._decoder.save_blocks(table.blocks[block_range.start : block_range.end])
            )


def _block_ranges(prompt: Prompt, token_keys: Sequence[TokenKey], block_size: int) -> list[BlockRange]:
    """Each stops short of its file's last position, so it holds nothing of the question that follows."""
    found: list[BlockRange] = []
    digest, position, start = hashlib.sha256(), 0, 0
    for segment in prompt.segments:
        position += len(segment)
        end = (position - 1) // block_size
        if isinstance(segment, VisualSpan) and segment.number == segment.count and end > start:
            digest.update(repr(token_keys[start * block_size : end * block_size]).encode())
            found.append(BlockRange(segment.sha256, digest.hexdigest(), start, end))
            start = end
    return found
