"""The disk storage for KV offload and for the encoder cache.

Both let a chat continue after a restart without encoding its files again.
"""

from collections.abc import Callable

import numpy as np
import safetensors.numpy

from pipeline.engine.kv_offload import BlockRange
from pipeline.engine.prompt import VisualSpan
from pipeline.errors import FrametalkError, writing
from pipeline.store.media_cache import KV_SUFFIX, MediaCache
from pipeline.store.pictures import DECODING_VERSION

EMBEDDINGS_SUFFIX = ".safetensors"
# The largest fraction of the media cache that one KV entry may take. The transcripts and indexes that it
# would evict cost far more per byte to rebuild.
MAX_KV_SHARE = 0.25


class DiskKVStore:
    def __init__(self, cache: MediaCache, model_key: str) -> None:
        self._cache = cache
        self._model_key = model_key

    def get(self, block_range: BlockRange) -> dict[str, np.ndarray] | None:
        data = self._cache.get(block_range.sha256, self._key(block_range), KV_SUFFIX)
        return safetensors.numpy.load(data) if data else None

    def put(self, block_range: BlockRange, blocks: dict[str, np.ndarray]) -> None:
        if sum(part.nbytes for part in blocks.values()) <= MAX_KV_SHARE * self._cache.max_bytes:
            self._cache.try_put(
                block_range.sha256, self._key(block_range), KV_SUFFIX, safetensors.numpy.save(blocks)
            )

    def _key(self, block_range: BlockRange) -> str:
        return f"{block_range.key} from {block_range.start}, {self._model_key}, {DECODING_VERSION}"


class DiskEncoderCache:
    """One request's access to the encoder cache. Failed writes cause one notice, and the answer goes on."""

    def __init__(self, cache: MediaCache, model_key: str, notify: Callable[[str], None]) -> None:
        self._cache = cache
        self._model_key = model_key
        self._notify = notify
        self._notified = False

    def get(self, visual: VisualSpan) -> np.ndarray | None:
        data = self._cache.get(visual.sha256, self._key(visual), EMBEDDINGS_SUFFIX)
        return safetensors.numpy.load(data)["embeddings"] if data else None

    def put(self, visual: VisualSpan, embeddings: np.ndarray) -> None:
        data = safetensors.numpy.save({"embeddings": np.ascontiguousarray(embeddings)})
        try:
            with writing(f"what was seen of {visual.name} in the cache"):
                self._cache.put(visual.sha256, self._key(visual), EMBEDDINGS_SUFFIX, data)
        except FrametalkError as error:
            if not self._notified:
                self._notified = True
                self._notify(str(error))

    def _key(self, visual: VisualSpan) -> str:
        return f"{visual.variant}, {self._model_key}, {DECODING_VERSION}"
