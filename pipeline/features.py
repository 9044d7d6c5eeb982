"""Visual embeddings: computed once, then kept on disk by content."""

from collections.abc import Callable, Sequence

import numpy as np
import safetensors.numpy

from pipeline.engine.prompt import Visual
from pipeline.errors import FrametalkError, writing
from pipeline.media.pictures import DECODING_VERSION
from pipeline.model import Model
from pipeline.store.media_cache import MediaCache

SUFFIX = ".safetensors"


class CachedFeatures:
    """One request's source of embeddings. A cache that cannot be written costs one notice, not the answer."""

    def __init__(self, model: Model, cache: MediaCache, notify: Callable[[str], None]) -> None:
        self.batch_size = model.vision.batch_size
        self._model = model
        self._cache = cache
        self._notify = notify
        self._notified = False

    def cached(self, visual: Visual) -> np.ndarray | None:
        data = self._cache.get(visual.sha256, self._key(visual), SUFFIX)
        return safetensors.numpy.load(data)["embeddings"] if data else None

    def encode(self, visuals: Sequence[Visual]) -> Sequence[np.ndarray]:
        first, changes = visuals[0], self._model.changes
        encoded: Sequence[np.ndarray]
        if changes and (first.previous or first.is_followed):
            encoded = [] if (embeddings := changes.encode(first)) is None else [embeddings]
        else:
            encoded = self._model.vision.encode([visual.pixels() for visual in visuals])
        for visual, embeddings in zip(visuals, encoded, strict=False):
            self._keep(visual, embeddings)
        return encoded

    def _keep(self, visual: Visual, embeddings: np.ndarray) -> None:
        data = safetensors.numpy.save({"embeddings": embeddings})
        try:
            with writing(f"what was seen of {visual.name} in the cache"):
                self._cache.put(visual.sha256, self._key(visual), SUFFIX, data)
        except FrametalkError as error:
            if not self._notified:
                self._notified = True
                self._notify(str(error))

    def _key(self, visual: Visual) -> str:
        return f"{visual.variant}, {self._model.key}, {DECODING_VERSION}"
