"""A model that the engine can step."""

from dataclasses import dataclass

from pipeline.backends.contracts import Decoder, VisionEncoder
from pipeline.conversation import ModelIdentity
from pipeline.families import Family


@dataclass(frozen=True)
class Model:
    identity: ModelIdentity
    family: Family
    vision: VisionEncoder
    decoder: Decoder
    context: int
