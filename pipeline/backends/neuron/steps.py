"""The host's share of a decoder step: tables, padding and masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from pipeline.backends.neuron.manifest import GraphSpec


class StepInputs(NamedTuple):
    """`tokens` and `room` are the graph's; what is not used of them is zero, at the end."""

    embeddings: torch.Tensor  # [tokens, width]
    positions: torch.Tensor  # [tokens, numbers]: rows of the position table
    visible: torch.Tensor  # [windows, tokens, room + tokens]
    past: torch.Tensor  # [layers, keys or values, heads, room, width]
    last: torch.Tensor  # [1, tokens], one-hot: whose logits are wanted


@dataclass(frozen=True)
class HostTensors:
    embeddings: torch.Tensor  # [vocabulary, width]
    positions: torch.Tensor  # [context, numbers]
    windows: Sequence[int]

    def inputs(
        self, spec: GraphSpec, embeddings: torch.Tensor, positions: torch.Tensor, past: torch.Tensor
    ) -> StepInputs:
        count, held, dtype = len(embeddings), past.shape[3], self.positions.dtype
        padding = (0, 0, 0, spec.batch - count)
        # Places in the sequence. Padding sees itself, so no row is all masked, and nothing real sees it.
        queries = held + torch.arange(spec.batch)
        behind = queries[:, None] - torch.cat([torch.arange(spec.past), queries])
        causal = behind >= 0
        causal[:, held : spec.past] = False
        return StepInputs(
            pad(embeddings.to(dtype), padding),
            pad(self.positions[positions], padding),
            torch.stack([causal & (behind < window) if window else causal for window in self.windows]),
            pad(past, (0, 0, 0, spec.past - held)),
            (torch.arange(spec.batch) == count - 1).to(dtype)[None],
        )
