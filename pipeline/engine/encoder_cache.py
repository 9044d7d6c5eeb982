"""Visual embeddings: computed once, then kept on disk by content."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Protocol

import numpy as np
import safetensors.numpy

from pipeline.engine.prompt import Visual
from pipeline.errors import FrametalkError, writing
from pipeline.models.model import Model
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import DECODING_VERSION

SUFFIX = ".safetensors"


class Embeddings(Protocol):
    def get(self, visual: Visual) -> np.ndarray | None: ...

    def put(self, visual: Visual, embeddings: np.ndarray) -> None: ...


class DiskEmbeddings:
    """For one request. A cache that cannot be written costs one notice, not the answer."""

    def __init__(self, cache: MediaCache, model_key: str, notify: Callable[[str], None]) -> None:
        self._cache = cache
        self._model_key = model_key
        self._notify = notify
        self._notified = False

    def get(self, visual: Visual) -> np.ndarray | None:
        data = self._cache.get(visual.sha256, self._key(visual), SUFFIX)
        return safetensors.numpy.load(data)["embeddings"] if data else None

    def put(self, visual: Visual, embeddings: np.ndarray) -> None:
        data = safetensors.numpy.save({"embeddings": np.ascontiguousarray(embeddings)})
        try:
            with writing(f"what was seen of {visual.name} in the cache"):
                self._cache.put(visual.sha256, self._key(visual), SUFFIX, data)
        except FrametalkError as error:
            if not self._notified:
                self._notified = True
                self._notify(str(error))

    def _key(self, visual: Visual) -> str:
        return f"{visual.variant}, {self._model_key}, {DECODING_VERSION}"


class CachedFeatures:
    """One request's source of embeddings."""

    def __init__(self, model: Model, kept: Embeddings) -> None:
        self.batch_size = model.vision.batch_size
        self._model = model
        self._kept = kept
        self._tiles: dict[Visual, tuple[np.ndarray, list[np.ndarray]]] = {}  # pixels, and the features so far

    def cached(self, visual: Visual) -> np.ndarray | None:
        return self._kept.get(visual)

    def encode(self, visuals: Sequence[Visual]) -> Sequence[np.ndarray]:
        first, changes = visuals[0], self._model.changes
        encoded: Sequence[np.ndarray]
        if changes and (first.previous or first.is_followed):
            encoded = [] if (embeddings := changes.encode(first)) is None else [embeddings]
        elif first.is_tiled:
            encoded = self._next_tiles(first)
        else:
            encoder = self._model.encoder_for(first)
            alike = takewhile(lambda v: self._model.encoder_for(v) is encoder and not v.is_tiled, visuals)
            encoded = encoder.encode([visual.pixels() for visual in alike])
        encoded = [visual.assemble(features) for visual, features in zip(visuals, encoded, strict=False)]
        for visual, embeddings in zip(visuals, encoded, strict=False):
            self._kept.put(visual, embeddings)
        return encoded

    def _next_tiles(self, visual: Visual) -> list[np.ndarray]:
        """A batch a step, so that Stop need not wait for a whole photo. Empty until all are done."""
        pixels, done = self._tiles.pop(visual) if visual in self._tiles else (visual.pixels(), [])
        done += self._model.vision.encode(list(pixels[len(done) :][: self.batch_size]))
        if len(done) == len(pixels):
            return [np.stack(done)]
        self._tiles[visual] = pixels, done
        return []
