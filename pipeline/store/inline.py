"""Stores media that arrive inside API requests. They are cached, because clients resend their history."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from pipeline.conversation import Upload
from pipeline.owner import Owner
from pipeline.store.uploads import UploadStore

Chunks = Callable[[], Iterable[bytes]]  # called once to hash the file, and again to store it if it is new
StoreMedia = Callable[
    [str, Chunks], Upload
]  # stores a file, given its name and its chunks, and returns the upload


class InlineMedia:
    """An LRU cache of at most `max_bytes` per owner. Files that a request is using are never evicted."""

    def __init__(self, uploads: UploadStore, max_bytes: int) -> None:
        self._uploads = uploads
        self._max_bytes = max_bytes
        self._ref_counts = Counter[tuple[Owner, str]]()  # the number of active uses, by (owner, file hash)
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, owner: Owner) -> Iterator[StoreMedia]:
        """Yield a function that stores a file, and protects it from eviction until the block ends."""
        owner, request_refs = owner.inline_media, Counter[tuple[Owner, str]]()

        def take(name: str, chunks: Chunks) -> Upload:
            digest = hashlib.sha256()
            for chunk in chunks():
                digest.update(chunk)
            with self._lock:
                for counter in (request_refs, self._ref_counts):
                    counter[owner, digest.hexdigest()] += 1
            existing = self._uploads.owned(owner, digest.hexdigest())
            if existing and self._uploads.renew(existing[:1]):  # a sweep may have just removed it
                return existing[0]
            return self._uploads.add(owner, name, chunks())

        try:
            yield take
        finally:
            with self._lock:
                self._ref_counts -= request_refs
                if request_refs:
                    self._trim(owner)

    def _trim(self, owner: Owner) -> None:
        def is_in_use(sha256: str) -> bool:
            return self._ref_counts[owner, sha256] > 0

        self._uploads.discard(owner, self._uploads.excess_inline(owner, self._max_bytes, is_in_use))
