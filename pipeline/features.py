"""Visual embeddings: computed once, then kept on disk by content."""

from collections.abc import Callable, Sequence

import numpy as np
import safetensors.numpy

from pipeline.backends.contracts import VisionEncoder
from pipeline.conversation import ModelIdentity
from pipeline.engine.prompt import Visual
from pipeline.errors import FrametalkError, writing
from pipeline.media.pictures import DECODING_VERSION
from pipeline.store.media_cache import MediaCache

SUFFIX = ".safetensors"


class CachedFeatures:
    """One request's source of embeddings. A cache that cannot be written costs one notice, not the answer."""

    def __init__(
        self,
        encoder: VisionEncoder,
        identity: ModelIdentity,
        cache: MediaCache,
        notify: Callable[[str], None],
    ) -> None:
        self.batch_size = encoder.batch_size
        self._encoder = encoder
        self._identity = identity
        self._cache = cache
        self._notify = notify
        self._notified = False

    def cached(self, visual: Visual) -> np.ndarray | None:
        data = self._cache.get(visual.sha256, self._key(visual), SUFFIX)
        return safetensors.numpy.load(data)["embeddings"] if data else None

    def encode(self, visuals: Sequence[Visual]) -> Sequence[np.ndarray]:
        encoded = self._encoder.encode([visual.pixels() for visual in visuals])
        for visual, embeddings in zip(visuals, encoded, strict=True):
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
        return f"{visual.variant}, {self._identity}, {DECODING_VERSION}"
