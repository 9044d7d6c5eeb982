"""The encoder cache: visual embeddings are computed once, and then looked up by content."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Protocol

import numpy as np

from pipeline.engine.contracts import VisionEncoder
from pipeline.engine.incremental_encoder import IncrementalEncoder
from pipeline.engine.prompt import VisualSpan


class VisionEncoders(Protocol):
    """The vision encoders of a loaded model."""

    @property
    def vision(self) -> VisionEncoder: ...

    @property
    def incremental_encoder(self) -> IncrementalEncoder | None: ...

    def encoder_for(self, visual: VisualSpan) -> VisionEncoder: ...


class EncoderCache(Protocol):
    def get(self, visual: VisualSpan) -> np.ndarray | None: ...

    def put(self, visual: VisualSpan, embeddings: np.ndarray) -> None: ...


class CachingEmbedder:
    """One request's `Embedder`. It runs the vision encoder, and writes the results to the encoder cache."""

    def __init__(self, model: VisionEncoders, cache: EncoderCache) -> None:
        self.batch_size = model.vision.batch_size
        self._model = model
        self._cache = cache
        # The pixels of each partly encoded image, and the features of its finished tiles.
        self._tiles: dict[VisualSpan, tuple[np.ndarray, list[np.ndarray]]] = {}

    def cached(self, visual: VisualSpan) -> np.ndarray | None:
        return self._cache.get(visual)

    def encode(self, visuals: Sequence[VisualSpan]) -> Sequence[np.ndarray]:
        first, incremental_encoder = visuals[0], self._model.incremental_encoder
        encoded: Sequence[np.ndarray]
        if incremental_encoder and (first.previous or first.has_next_frame):
            encoded = [] if (embeddings := incremental_encoder.encode(first)) is None else [embeddings]
        elif first.is_tiled:
            encoded = self._next_tiles(first)
        else:
            encoder = self._model.encoder_for(first)
            batch = takewhile(lambda v: self._model.encoder_for(v) is encoder and not v.is_tiled, visuals)
            encoded = encoder.encode([visual.pixels() for visual in batch])
        encoded = [visual.assemble(features) for visual, features in zip(visuals, encoded, strict=False)]
        for visual, embeddings in zip(visuals, encoded, strict=False):
            self._cache.put(visual, embeddings)
        return encoded

    def _next_tiles(self, visual: VisualSpan) -> list[np.ndarray]:
        """Encode the next batch of an image's tiles. Return [features] once all are done, and [] until then.

        Each step encodes only one batch, so that cancelling need not wait for a whole photo.
        """
        pixels, done = self._tiles.pop(visual) if visual in self._tiles else (visual.pixels(), [])
        done += self._model.vision.encode(list(pixels[len(done) :][: self.batch_size]))
        if len(done) == len(pixels):
            return [np.stack(done)]
        self._tiles[visual] = pixels, done
        return []
