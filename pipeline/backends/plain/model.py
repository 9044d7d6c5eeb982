"""A model that answers through `generate`."""

from dataclasses import dataclass

from pipeline.backends.plain.generator import Generator
from pipeline.backends.plain.prompter import Prompter
from pipeline.conversation import ModelIdentity


@dataclass(frozen=True)
class PlainModel:
    identity: ModelIdentity
    prompter: Prompter
    generator: Generator
    context: int
    end_tokens: frozenset[int]
    is_fallback: bool  # nobody asked for it: the family has no adapter
