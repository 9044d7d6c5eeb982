"""Which KV block holds what, and who uses it. The tensors themselves belong to the decoder.

A prompt is a list of atoms, one per position: a token id, or (content key, offset) inside a visual
span. A block is filed under the chained hash of every atom before it, so a match on its own atoms
is a match on the whole prefix.

Full blocks never change and are shared. A partly filled block has at most one writer, so a second
sequence that matches it gets a copy. A block that nobody uses is idle: it stays matchable until its
place is needed.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

TokenKey = int | tuple[str, int]

ROOT = b""


@dataclass
class BlockTable:
    """One sequence's blocks, of which the first `length` positions are computed."""

    blocks: list[int]
    length: int


@dataclass
class PrefixMatch:
    full: list[int]
    partial: int | None  # a block that begins with the rest of the match
    length: int


@dataclass
class Block:
    users: int = 0
    parent: bytes = ROOT
    token_keys: list[TokenKey] = field(default_factory=list)
    hash: bytes = ROOT  # of parent and atoms; set once it is full


class BlockPool:
    def __init__(self, num_blocks: int, block_size: int, copy_block: Callable[[int, int], None]) -> None:
        self.block_size = block_size
        self.capacity = num_blocks * block_size
        self._copy_block = copy_block
        self._blocks = [Block() for _ in range(num_blocks)]
        self._children: dict[bytes, set[int]] = {}
        self._idle = OrderedDict.fromkeys(range(num_blocks))  # in order of eviction

    @property
    def num_idle(self) -> int:
        return len(self._idle)

    def match(self, token_keys: Sequence[TokenKey]) -> PrefixMatch:
        """The longest prefix of `token_keys` that the pool holds, to the token."""
        full: list[int] = []
        parent = ROOT
        while True:
            start = len(full) * self.block_size
            wanted = token_keys[start : start + self.block_size]
            common, best = max(
                (
                    (_common_length(self._blocks[i].token_keys, wanted), i)
                    for i in self._children.get(parent, ())
                ),
                default=(0, 0),
            )
            if common < self.block_size:
                return PrefixMatch(full, best if common else None, start + common)
            full.append(best)
            parent = self._blocks[best].hash

    def acquire(self, token_keys: Sequence[TokenKey], capacity: int) -> BlockTable | None:
        """A table with room for `capacity` tokens that starts with the cached prefix of `token_keys`.

        Returns None, having changed nothing, when too many blocks are in use.
        """
        match = self.match(token_keys)
        needed = -(-capacity // self.block_size)
        in_use = sum(self._blocks[i].users > 0 for i in match.full)
        if needed - in_use > len(self._idle):
            return None

        table = BlockTable([self._use(i) for i in match.full], len(match.full) * self.block_size)
        if match.partial is not None:
            self._continue(table, match.partial, list(token_keys[table.length : match.length]))
        table.blocks += [self._evict() for _ in range(needed - len(table.blocks))]
        return table

    def record(self, table: BlockTable, token_keys: Sequence[TokenKey]) -> None:
        """Note that the decoder has computed `token_keys` at the end of `table`. They are matchable at once."""
        for token_key in token_keys:
            index, offset = divmod(table.length, self.block_size)
            block = self._blocks[table.blocks[index]]
            if offset == 0:
                block.parent = self._blocks[table.blocks[index - 1]].hash if index else ROOT
                self._children.setdefault(block.parent, set()).add(table.blocks[index])
            block.token_keys.append(token_key)
            if len(block.token_keys) == self.block_size:
                block.hash = hashlib.sha256(block.parent + repr(block.token_keys).encode()).digest()
            table.length += 1

    def release(self, table: BlockTable) -> None:
        # Last block first: it is evicted first, and a prefix is of no use without its beginning.
        for i in reversed(table.blocks):
            block = self._blocks[i]
            block.users -= 1
            if block.users == 0:
                self._idle[i] = None
                self._idle.move_to_end(i, last=bool(block.token_keys))

    def _continue(self, table: BlockTable, source: int, token_keys: list[TokenKey]) -> None:
        """Give `table` a block of its own that starts with `token_keys`, as `source` does."""
        if source in self._idle and self._blocks[source].token_keys == token_keys:
            self._idle.move_to_end(source, last=False)  # taking it over loses nothing and saves the copy
        table.blocks.append(own := self._evict())
        try:
            if own != source:
                self._copy_block(source, own)
        except Exception:
            self.release(table)
            raise
        self.record(table, token_keys)

    def _use(self, i: int) -> int:
        self._idle.pop(i, None)
        self._blocks[i].users += 1
        return i

    def _evict(self) -> int:
        i = next(iter(self._idle))
        old = self._blocks[i]
        if old.token_keys:
            self._children[old.parent].remove(i)
            if not self._children[old.parent]:
                del self._children[old.parent]
        self._blocks[i] = Block()
        return self._use(i)


def _common_length(a: Sequence[TokenKey], b: Sequence[TokenKey]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
