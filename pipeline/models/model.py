"""A model that the engine can step."""

from dataclasses import dataclass

from pipeline.conversation import ModelIdentity
from pipeline.engine.contracts import Decoder, VisionEncoder
from pipeline.engine.incremental_encoder import IncrementalEncoder
from pipeline.engine.prompt import VisualSpan
from pipeline.families import Family


@dataclass(frozen=True)
class Model:
    identity: ModelIdentity
    family: Family
    vision: VisionEncoder
    decoder: Decoder
    context: int
    incremental_encoder: IncrementalEncoder | None = None  # without it, every frame is encoded whole
    offloads_kv: bool = True  # on disk
    numerics: str = ""  # whatever else decides its embeddings and blocks, such as their precision and layout
    frame_vision: VisionEncoder | None = None  # where a video's frames have a tower of their own
    notices: tuple[str, ...] = ()  # for each chat's first answer

    def encoder_for(self, visual: VisualSpan) -> VisionEncoder:
        return self.frame_vision if self.frame_vision and visual.time is not None else self.vision

    @property
    def key(self) -> str:
        """For everything that is cached from it."""
        return f"{self.identity}, {self.numerics}"
