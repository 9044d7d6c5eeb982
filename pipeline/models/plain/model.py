"""A model that answers through `generate`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.conversation import ModelIdentity

if TYPE_CHECKING:  # they import much of transformers
    from pipeline.models.plain.prompter import Prompter
    from pipeline.models.plain.runner import GenerateRunner


@dataclass(frozen=True)
class PlainModel:
    identity: ModelIdentity
    prompter: "Prompter"
    runner: "GenerateRunner"
    context: int
    is_fallback: bool  # nobody asked for it: the family has no adapter
