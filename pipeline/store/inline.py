"""Media that come inside a request. They are kept for a while, since a client sends its history again."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from pipeline.conversation import Upload
from pipeline.owner import Owner
from pipeline.store.uploads import UploadStore

Chunks = Callable[[], Iterable[bytes]]  # read once to hash, and once more if they are new
Take = Callable[[str, Chunks], Upload]  # takes a name too


class InlineMedia:
    """Past `max_bytes` for one owner, the least recently used that no request holds are removed."""

    def __init__(self, uploads: UploadStore, max_bytes: int) -> None:
        self._uploads = uploads
        self._max_bytes = max_bytes
        self._held = Counter[tuple[Owner, str]]()  # by owner and hash
        self._lock = threading.Lock()

    @contextmanager
    def holding(self, owner: Owner) -> Iterator[Take]:
        owner, held = owner.inline_media, Counter[tuple[Owner, str]]()

        def take(name: str, chunks: Chunks) -> Upload:
            digest = hashlib.sha256()
            for chunk in chunks():
                digest.update(chunk)
            with self._lock:
                for counter in (held, self._held):
                    counter[owner, digest.hexdigest()] += 1
            if known := self._uploads.owned(owner, digest.hexdigest()):
                self._uploads.renew(known[:1])
                return known[0]
            return self._uploads.add(owner, name, chunks())

        try:
            yield take
        finally:
            with self._lock:
                self._held -= held
                if held:
                    self._trim(owner)

    def _trim(self, owner: Owner) -> None:
        room, spare = self._max_bytes, []
        for upload in self._uploads.owned(owner):
            room -= self._uploads.size(upload.sha256)
            if room < 0 and not self._held[owner, upload.sha256]:
                spare.append(upload)
        self._uploads.discard(owner, spare)
