"""What a family provides: a prompt layout, an encoding unit, and the names of the model's parts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from PIL import Image

from pipeline.conversation import MediaInfo, Message, Shown
from pipeline.engine.prompt import Prompt
from pipeline.families.tokens import PromptTokenizer
from pipeline.settings import Detail

ReadPicture = Callable[[Shown, int], Image.Image]  # a video's frame by its place among those shown


@dataclass(frozen=True)
class ModelParts:
    """transformers' own modules, as a back end needs them."""

    vision: torch.nn.Module  # a batch of units' pixels to [units, tokens, width]
    # One unit, recomputing only some of its patches: (pixels, their indices, kept) to the embeddings, and
    # then those patches' new rows of each kept tensor. A kept tensor is [patches, width].
    patchwise: torch.nn.Module
    patchwise_example: tuple[torch.Tensor, torch.Tensor, list[torch.Tensor]]
    embeddings: torch.nn.Embedding
    decoder: Any  # a transformers model from embeddings to hidden states
    head: torch.nn.Module  # hidden states to logits


class TokenCosts(Protocol):
    """All that a budget has to know."""

    message_tokens: int  # at most what the template adds to a message
    frame_edge: int  # for `Shown.edge` in a video's overview

    def tiles(self, info: MediaInfo, limit: int) -> tuple[int, int]:
        """The rows and columns for an image: no more than `limit` units, if the detail setting allows."""

    def text_tokens(self, text: str) -> int: ...

    def media_tokens(self, shown: Shown) -> int: ...


class Family(TokenCosts, Protocol):
    context: int  # tokens
    patch_size: int  # pixels
    token_edge: int  # the side in pixels of the square that makes one token
    end_tokens: frozenset[int]
    tokenizer: PromptTokenizer

    def __init__(self, folder: Path, detail: Detail) -> None:
        """`folder` has the checkpoint's config and processor; it need not have the weights."""

    @staticmethod
    def parts(model: Any) -> ModelParts: ...

    def layout(self, messages: Sequence[Message], read: ReadPicture) -> Prompt:
        """The prompt for the next answer. It reads no picture; its visual spans do, on demand."""
