"""The part of a decoder step that runs on the host: table lookups, padding and attention masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch.nn.functional import pad

from pipeline.backends.neuron.manifest import GraphSpec


class StepInputs(NamedTuple):
    """A decoder graph's inputs. `tokens` and `max_past` are the graph's fixed sizes.

    The embeddings, the positions and the past are padded to those sizes with zeros at the end.
    """

    embeddings: torch.Tensor  # [tokens, width]
    positions: torch.Tensor  # [tokens, values]: rows of the position table
    visible: torch.Tensor  # [windows, tokens, max_past + tokens]: the attention masks
    past: torch.Tensor  # [layers, keys or values, heads, max_past, width]
    last: torch.Tensor  # [1, tokens], one-hot: selects the token whose logits are returned


@dataclass(frozen=True)
class HostTensors:
    embeddings: torch.Tensor  # [vocabulary, width]
    positions: torch.Tensor  # [context, values]
    windows: Sequence[int]

    def inputs(
        self, spec: GraphSpec, embeddings: torch.Tensor, positions: torch.Tensor, past: torch.Tensor
    ) -> StepInputs:
        count, past_length, dtype = len(embeddings), past.shape[3], self.positions.dtype
        padding = (0, 0, 0, spec.batch - count)
        # These are indices in the sequence. A padding token attends to itself, so no row is fully masked,
        # and no real token attends to padding.
        queries = past_length + torch.arange(spec.batch)
        relative_error = queries[:, None] - torch.cat([torch.arange(spec.past), queries])
        causal = relative_error >= 0
        causal[:, past_length : spec.past] = False
        return StepInputs(
            pad(embeddings.to(dtype), padding),
            pad(self.positions[positions], padding),
            torch.stack(
                [causal & (relative_error < window) if window else causal for window in self.windows]
            ),
            pad(past, (0, 0, 0, spec.past - past_length)),
            (torch.arange(spec.batch) == count - 1).to(dtype)[None],
        )
