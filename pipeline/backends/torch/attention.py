"""Paged attention for transformers' decoders, through their cache and attention interfaces.

Nothing here reads a tensor's values on the host, so that a CUDA graph can capture it.
"""

from typing import Any

import torch
from transformers import AttentionInterface, Cache

from pipeline.backends.torch.batch import BLOCK_SIZE, Batch

ATTENTION = "frametalk"  # no mask function has this name, so transformers builds no mask of its own


class PagedCache(Cache):
    """One step's view of the pool: [layers, keys or values, blocks, tokens, heads, width].

    A slot is a token's place in the pool. The last block is the spare one, where padding is written.
    """

    def __init__(self, pool: torch.Tensor, batch: Batch) -> None:
        super().__init__(layers=[])
        self._slots = pool.flatten(2, 3)
        self._keys = torch.arange(batch.tables.shape[1] * BLOCK_SIZE, device=pool.device)
        # Past its end a row reads its last token again. A stale NaN there would get through any mask.
        held = torch.minimum(self._keys, batch.lengths - 1)
        self._read = batch.tables.gather(1, held // BLOCK_SIZE) * BLOCK_SIZE + held % BLOCK_SIZE

        columns = batch.lengths + torch.arange(-batch.embeddings.shape[1], 0, device=pool.device)
        self._queries = torch.maximum(columns, batch.pasts)  # [rows, tokens]: places in the sequence
        spare = self._slots.shape[2] - 1
        self._write = self._read.gather(1, self._queries).masked_fill(columns < batch.pasts, spare)
        self._masks: dict[int | None, torch.Tensor] = {}

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, ...]:
        """The new tokens' keys and values in, the whole rows' out; all [rows, heads, tokens, width]."""
        whole = []
        for slots, new in zip(self._slots[layer], (keys, values), strict=True):
            slots[self._write] = new.transpose(1, 2).to(slots.dtype)
            gathered = slots.index_select(0, self._read.flatten())
            whole.append(gathered.unflatten(0, self._read.shape).transpose(1, 2))
        return tuple(whole)

    def mask(self, window: int | None, group: int) -> torch.Tensor:
        """[rows, 1, group x tokens, keys], to be added to the scores."""
        if window not in self._masks:
            queries = self._queries.repeat(1, group)[:, None, :, None]
            hidden = self._keys > queries
            if window:
                hidden |= self._keys <= queries - window
            self._masks[window] = self._slots.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[window]


def attend(
    module: torch.nn.Module,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    attention_mask: None,
    *,
    paged: PagedCache,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    rows, heads, tokens, width = queries.shape
    # The heads that share a key head go in as more queries of it. The fused kernels that take a mask
    # cannot share keys between heads, and repeating the keys would multiply what is read.
    group = heads // keys.shape[1]
    output = torch.nn.functional.scaled_dot_product_attention(
        queries.reshape(rows, -1, group * tokens, width),
        keys,
        values,
        attn_mask=paged.mask(sliding_window, group),
        scale=scaling,
    )
    return output.reshape(rows, heads, tokens, -1).transpose(1, 2), None


AttentionInterface.register(ATTENTION, attend)
