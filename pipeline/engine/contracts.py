"""The seams that a back end implements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class DecoderRow:
    """One sequence's share of a decoder step."""

    embeddings: np.ndarray  # [new tokens, width]
    positions: np.ndarray  # [axes, new tokens], from the family
    blocks: Sequence[int]  # in order; they cover at least past + new tokens
    past: int  # tokens already in those blocks


class Decoder(Protocol):
    """A language model over a pool of KV blocks. It owns the memory; the engine says who uses which block."""

    block_size: int
    num_blocks: int
    chunk_tokens: int  # a prompt is read in pieces of this size: enough to be efficient, and soon over

    def embed(self, token_ids: Sequence[int]) -> np.ndarray:
        """[tokens, width]"""

    def step(self, rows: Sequence[DecoderRow]) -> np.ndarray:
        """Write each row's new keys and values after its past; return its last logits: [rows, vocabulary].

        Rows may differ in length and share full blocks. What a block holds beyond `past` has no effect.
        """

    def save_blocks(self, blocks: Sequence[int]) -> dict[str, np.ndarray]:
        """A copy of these blocks for `load_blocks`. In each array, the first axis is the block."""

    def load_blocks(self, blocks: Sequence[int], saved: dict[str, np.ndarray]) -> None: ...


class VisionEncoder(Protocol):
    batch_size: int  # the most units in one call

    def encode(self, units: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Each unit's pixels, as its family prepared them, to its embeddings: [tokens, width]."""


class PatchEncoder(Protocol):
    """A vision encoder that can take most of a picture over from the one before."""

    patch_size: int  # in pixels

    def blank(self, patches: int) -> np.ndarray:
        """Room for what is kept of each patch."""

    def update(self, pixels: np.ndarray, changed: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """The embeddings, with only these patches recomputed. It writes those into `kept`."""
