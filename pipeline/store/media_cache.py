"""Caches data computed from uploads. Each file hash has a folder, which is deleted with the upload."""

import hashlib
import os
import secrets
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from zlib import crc32

from pipeline.store.files import ABANDONED_AFTER_S, checksum
from pipeline.store.tombstones import Tombstones

PARTIAL = ".partial"
KV_SUFFIX = ".kv"  # KV blocks that the engine offloaded
KIND_REFUSED_S = 600  # how long after `forget_kind` such entries are dropped; the file itself is still in use


class MediaCache:
    """An LRU disk cache that is bounded in bytes. It is safe to share between threads and processes.

    An entry is `<file hash>/<hash of key>.<CRC-32 of contents><suffix>`. A wrong checksum is a miss.

    Work on a file may go on after the file is deleted, in any thread or process. So forgetting a file leaves
    a tombstone in `deleted`, and an entry that is written while it stands is dropped.
    """

    def __init__(self, root: Path, max_bytes: int, deleted: Tombstones | None = None) -> None:
        self.root = root
        self.max_bytes = max_bytes
        self._deleted = deleted
        self._lock = threading.Lock()
        self._bytes_until_trim = 0  # how much may be written before the cache is measured again

    def get(self, sha256: str, key: str, suffix: str) -> bytes | None:
        with suppress(OSError):
            for path in self._paths_for(sha256, key, suffix):
                if _verify_and_touch(path, crc32(data := path.read_bytes())):
                    return data
        return None

    def find(self, sha256: str, key: str, suffix: str) -> Path | None:
        """Return the entry's path, or None on a miss. Use this for entries too large to read into memory."""
        with suppress(OSError):
            for path in self._paths_for(sha256, key, suffix):
                if _verify_and_touch(path, checksum(path)):
                    return path
        return None

    def put(self, sha256: str, key: str, suffix: str, data: bytes) -> None:
        if not self._is_deleted(sha256, suffix):
            with self.creating(sha256, key, suffix) as path:
                path.write_bytes(data)

    def try_put(self, sha256: str, key: str, suffix: str, data: bytes) -> None:
        """Store an entry like `put`, but silently ignore a failure to write it."""
        with suppress(OSError):
            self.put(sha256, key, suffix, data)

    @contextmanager
    def creating(self, sha256: str, key: str, suffix: str) -> Iterator[Path]:
        """Yield a temporary file to write. When the block succeeds, it replaces any entry with this key."""
        folder = self.root / sha256
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial, size, entry = folder / f"{secrets.token_hex(8)}{PARTIAL}", 0, None
        try:
            with self._lock:  # otherwise `trim` could remove the folder while it is still empty
                folder.mkdir(exist_ok=True)
                partial.touch()
            yield partial
            size = partial.stat().st_size
            entry = partial.replace(folder / f"{_stem(key)}.{checksum(partial):08x}{suffix}")
        except FileNotFoundError:
            if not self._is_deleted(sha256, suffix):
                raise
        finally:
            partial.unlink(missing_ok=True)
            # A deletion adds its tombstone and then removes the entries, so one side always sees the other.
            if self._is_deleted(sha256, suffix):
                self._remove(entry or partial)
        for earlier in set(self._paths_for(sha256, key, suffix)) - {entry}:
            earlier.unlink(missing_ok=True)
        with self._lock:
            self._bytes_until_trim -= size
            if is_due := self._bytes_until_trim < 0:
                self._bytes_until_trim = self.max_bytes // 10  # so that other writers do not trim as well
        if is_due:
            self.trim()

    def forget(self, sha256: str) -> None:
        """Remove a deleted file's entries, and drop any that are written before `allow` is called."""
        self._add_tombstone(sha256)
        shutil.rmtree(self.root / sha256, ignore_errors=True)

    def forget_kind(self, sha256: str, suffix: str) -> None:
        """Remove a file's entries with this suffix, and drop any that are written soon afterwards."""
        self._add_tombstone(sha256 + suffix)
        for path in (self.root / sha256).glob(f"*{suffix}"):
            with suppress(OSError):
                path.unlink()

    def allow(self, sha256: str) -> None:
        """Accept entries for a file that has just been attached, even if it was deleted before."""
        if self._deleted:
            self._deleted.folder.mkdir(mode=0o700, exist_ok=True)  # a full disk may have no room for it later
            self._deleted.remove(sha256)
            self._deleted.remove(sha256 + KV_SUFFIX)

    def forgotten(self) -> list[str]:
        """Return the hashes of the files that have a tombstone."""
        return [name for name in self._deleted.names() if "." not in name] if self._deleted else []

    def expire_tombstones(self) -> None:
        if self._deleted:
            self._deleted.expire(ABANDONED_AFTER_S)

    def trim(self) -> None:
        """Measure the cache, and evict entries if it is over its limit. Other writers do not wait."""
        with self._lock:
            allowance = self._bytes_until_trim
        entries = sorted(self._entries())
        total = sum(size for _, size, _ in entries)
        # Trim to 90% of the limit. Otherwise a full cache would be measured again on every write.
        target = self.max_bytes * 9 // 10 if total > self.max_bytes else total
        for _, size, path in entries:
            if total <= target:
                break
            total -= size
            self._remove(path)
        with self._lock:
            written_meanwhile = max(allowance - self._bytes_until_trim, 0)
            # Other processes write here too, so measure again well before the limit is reached.
            self._bytes_until_trim = min(self.max_bytes - total, self.max_bytes // 10) - written_meanwhile

    def clear(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)

    def size(self) -> int:
        return sum(size for _, size, _ in self._entries())

    def _paths_for(self, sha256: str, key: str, suffix: str) -> Iterator[Path]:
        return (self.root / sha256).glob(f"{_stem(key)}.*{suffix}")

    def _entries(self) -> list[tuple[int, int, Path]]:
        """Return (mtime in ns, size, path) for every file, except those that are still being written."""
        entries = []
        for path in self.root.glob("*/*"):
            with suppress(OSError):  # another process may be trimming too
                stat = path.stat()
                if path.suffix != PARTIAL or stat.st_mtime < time.time() - ABANDONED_AFTER_S:
                    entries.append((stat.st_mtime_ns, stat.st_size, path))
        return entries

    def _remove(self, path: Path) -> None:
        with suppress(OSError):
            path.unlink(missing_ok=True)
            with self._lock:
                path.parent.rmdir()  # succeeds only if the folder is empty

    def _add_tombstone(self, name: str) -> None:
        if self._deleted:
            with suppress(OSError):  # deleting must work even so
                self._deleted.add(name)

    def _is_deleted(self, sha256: str, suffix: str) -> bool:
        return self._deleted is not None and (
            self._deleted.has(sha256, ABANDONED_AFTER_S) or self._deleted.has(sha256 + suffix, KIND_REFUSED_S)
        )


def _stem(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]


def _verify_and_touch(entry: Path, crc: int) -> bool:
    """Return whether the checksum matches. Mark a valid entry as recently used, and delete a corrupt one."""
    if entry.name.split(".")[1] != f"{crc:08x}":
        entry.unlink()
        return False
    with suppress(OSError):
        os.utime(entry)
    return True
