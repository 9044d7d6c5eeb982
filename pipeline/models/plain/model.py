"""A model that answers through `generate`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.conversation import ModelIdentity

if TYPE_CHECKING:  # they import much of transformers
    from pipeline.models.plain.prompter import Prompter
    from pipeline.models.plain.runner import Generator


@dataclass(frozen=True)
class PlainModel:
    identity: ModelIdentity
    prompter: "Prompter"
    generator: "Generator"
    context: int
    end_tokens: frozenset[int]
    is_fallback: bool  # nobody asked for it: the family has no adapter
