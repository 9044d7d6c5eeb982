"""One request's life in the engine: its prompt, how far that has been read, and its answer."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from pipeline.engine.answer import Answer
from pipeline.engine.kv_offload import Shelver
from pipeline.engine.prompt import Prompt, Visual
from pipeline.engine.scheduler import Request
from pipeline.events import Finish


class Features(Protocol):
    """Where a visual span's embeddings come from."""

    batch_size: int

    def cached(self, visual: Visual) -> np.ndarray | None:
        """Cheap."""

    def encode(self, visuals: Sequence[Visual]) -> Sequence[np.ndarray]:
        """A whole step's work on up to `batch_size` of them. Returns the first ones that are done, if any."""


class Job(Request):
    def __init__(self, prompt: Prompt, features: Features, answer: Answer) -> None:
        super().__init__(prompt.atoms(), len(prompt), answer.max_tokens)
        self.prompt = prompt
        self.features = features
        self.answer = answer
        self.embeddings: dict[Visual, np.ndarray] = {}  # of the spans in the chunk being prefilled
        self.encoded: dict[tuple[str, float | None], int] = {}  # pictures, counted by file and time
        self.prefilled = 0
        self.shelver: Shelver | None = None

    def advance(self, logits: np.ndarray) -> Finish | None:
        reason = self.answer.advance(logits)
        if reason is None:
            self.atoms.append(self.answer.token_ids[-1])
        return reason

    def finish(self, reason: Finish) -> None:
        self.answer.finish(
            reason,
            prompt_tokens=self.prompt_length,
            computed=self.prefilled,
            frames_encoded=sum(self.encoded.values()),
        )
