"""KV blocks on disk, so that a chat that is reopened after a restart need not read its files again."""

import numpy as np
import safetensors.numpy

from pipeline.engine.kv_offload import Stretch
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import DECODING_VERSION

SUFFIX = ".kv"
LARGEST_SHARE = 0.25  # of the cache; transcripts and indexes cost far more for their size


class DiskShelf:
    def __init__(self, cache: MediaCache, model_key: str) -> None:
        self._cache = cache
        self._model_key = model_key

    def get(self, stretch: Stretch) -> dict[str, np.ndarray] | None:
        data = self._cache.get(stretch.sha256, self._key(stretch), SUFFIX)
        return safetensors.numpy.load(data) if data else None

    def put(self, stretch: Stretch, blocks: dict[str, np.ndarray]) -> None:
        if sum(part.nbytes for part in blocks.values()) <= LARGEST_SHARE * self._cache.max_bytes:
            self._cache.offer(stretch.sha256, self._key(stretch), SUFFIX, safetensors.numpy.save(blocks))

    def _key(self, stretch: Stretch) -> str:
        return f"{stretch.key} from {stretch.start}, {self._model_key}, {DECODING_VERSION}"
