"""Paged attention for transformers' decoders, through their cache and attention interfaces.

Nothing here reads a tensor's values on the host, so that a CUDA graph can capture it.
"""

from typing import Any

import torch
from transformers import AttentionInterface, Cache

from pipeline.backends.torch.batch import BLOCK_SIZE, Batch

ATTENTION = "frametalk"  # no mask function has this name, so transformers builds no mask of its own


class PagedCache(Cache):
    """One step's view of the paged KV cache: [layers, keys or values, blocks, tokens, heads, width].

    A slot is a token's index in the flattened pool. The last block is a spare that takes the padding's
    writes.
    """

    def __init__(self, pool: torch.Tensor, batch: Batch) -> None:
        super().__init__(layers=[])
        self._slots = pool.flatten(2, 3)
        self._key_indices = torch.arange(batch.tables.shape[1] * BLOCK_SIZE, device=pool.device)
        # Beyond its length, a row rereads its last token. An unwritten slot could hold a NaN, which no
        # mask would hide.
        clamped = torch.minimum(self._key_indices, batch.lengths - 1)
        self._read_slots = batch.tables.gather(1, clamped // BLOCK_SIZE) * BLOCK_SIZE + clamped % BLOCK_SIZE

        columns = batch.lengths + torch.arange(-batch.embeddings.shape[1], 0, device=pool.device)
        self._query_indices = torch.maximum(columns, batch.pasts)  # [rows, tokens]: indices in the sequence
        spare_slot = self._slots.shape[2] - 1
        self._write_slots = self._read_slots.gather(1, self._query_indices).masked_fill(
            columns < batch.pasts, spare_slot
        )
        self._masks: dict[int | None, torch.Tensor] = {}

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, ...]:
        """Write the new tokens' keys and values, and return those of the whole sequences.

        All four tensors are [rows, heads, tokens, width].
        """
        keys_and_values = []
        for slots, new in zip(self._slots[layer], (keys, values), strict=True):
            slots[self._write_slots] = new.transpose(1, 2).to(slots.dtype)
            gathered = slots.index_select(0, self._read_slots.flatten())
            keys_and_values.append(gathered.unflatten(0, self._read_slots.shape).transpose(1, 2))
        return tuple(keys_and_values)

    def mask(self, window: int | None, group: int) -> torch.Tensor:
        """Return the additive causal mask: [rows, 1, group x tokens, keys]."""
        if window not in self._masks:
            queries = self._query_indices.repeat(1, group)[:, None, :, None]
            masked = self._key_indices > queries
            if window:
                masked |= self._key_indices <= queries - window
            self._masks[window] = self._slots.new_zeros(masked.shape).masked_fill_(masked, -torch.inf)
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
    # Grouped-query attention: the query heads that share a KV head are folded into the token axis. The fused
    # kernels that take a mask cannot share keys between heads, and repeating the keys would multiply reads.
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
