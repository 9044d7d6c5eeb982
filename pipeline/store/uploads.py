"""Stores attached files. Each is stored once, under the hash of its content."""

import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from pipeline import media
from pipeline.conversation import MediaInfo, Origin, Upload
from pipeline.errors import NotFoundError, writing
from pipeline.media.source import MAX_BYTES, TOO_LARGE, UnreadableError
from pipeline.owner import Owner, OwnerKind
from pipeline.store.database import Database
from pipeline.store.files import ABANDONED_AFTER_S
from pipeline.store.media_cache import KV_SUFFIX, MediaCache

# An SQL condition that matches the uploads that no turn or review case refers to.
UNUSED = "id NOT IN (SELECT upload_id FROM parts) AND id NOT IN (SELECT upload_id FROM case_files)"
MISSING_FILE_MESSAGE = "That file is no longer here; attach it again."

_MEDIA_INFO = TypeAdapter(MediaInfo)


class UploadStore:
    """Files are added and removed only inside a write transaction, so the two operations cannot race."""

    def __init__(self, database: Database, folder: Path, cache: MediaCache) -> None:
        self._database = database
        self._folder = folder
        self._cache = cache

    def path(self, sha256: str) -> Path:
        return self._folder / sha256

    def add(self, owner: Owner, name: str, chunks: Iterable[bytes], origin: Origin | None = None) -> Upload:
        """Copy, hash and probe a file. If it is unreadable, nothing is left on disk."""
        self._sweep()
        upload_id = secrets.token_hex(16)
        partial = self._folder / f"{upload_id}.partial"
        with writing(name):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            try:
                sha256 = _copy(chunks, partial, name)
                upload = Upload(upload_id, sha256, name, replace(media.probe(partial, name), origin=origin))
                with self._database.write() as db:
                    db.execute(
                        "INSERT INTO uploads VALUES (?, ?, ?, ?, ?, ?)",
                        (upload.id, owner, sha256, name, json.dumps(asdict(upload.info)), time.time()),
                    )
                    partial.replace(self.path(sha256))
            finally:
                partial.unlink(missing_ok=True)
        return upload

    def get(self, owner: Owner, upload_id: str) -> Upload:
        with self._database.read() as db:
            row = db.execute(
                "SELECT * FROM uploads WHERE id = ? AND owner = ?", (upload_id, owner)
            ).fetchone()
        if row is None:
            raise NotFoundError(MISSING_FILE_MESSAGE)
        return upload_from_row(row)

    def size(self, sha256: str) -> int:
        with suppress(FileNotFoundError):
            return self.path(sha256).stat().st_size
        return 0

    def owned(self, owner: Owner, sha256: str | None = None) -> list[Upload]:
        return list(self.dated(owner, sha256))

    def dated(self, owner: Owner, sha256: str | None = None) -> dict[Upload, float]:
        """Return the owner's uploads, newest first, each with the time at which it was attached."""
        query = "SELECT * FROM uploads WHERE owner = ? AND sha256 = coalesce(?, sha256) ORDER BY created DESC"
        with self._database.read() as db:
            return {upload_from_row(row): row["created"] for row in db.execute(query, (owner, sha256))}

    def bytes_of(self, owner: Owner) -> int:
        """Return the disk space used by the owner's chats, reviews and API files."""
        with self._database.read() as db:
            reviews = db.execute("SELECT id FROM reviews WHERE owner = ?", (owner,)).fetchall()
        return self._total_bytes(
            [owner, owner.api_files, *(Owner(OwnerKind.REVIEW, row["id"]) for row in reviews)]
        )

    def bytes_of_kind(self, kind: OwnerKind) -> int:
        """Return the disk space used by all owners of one kind together."""
        with self._database.read() as db:
            owners = [Owner.of(row["owner"]) for row in db.execute("SELECT DISTINCT owner FROM uploads")]
        return self._total_bytes(owner for owner in owners if owner.kind is kind)

    def share(self, upload: Upload, owner: Owner) -> Upload:
        """Return a new upload for `owner` that refers to the same stored file."""
        shared = replace(upload, id=secrets.token_hex(16))
        with self._database.write() as db:
            query = "INSERT INTO uploads SELECT ?, ?, sha256, name, info, ? FROM uploads WHERE id = ?"
            if not db.execute(query, (shared.id, owner, time.time(), upload.id)).rowcount:
                raise NotFoundError(MISSING_FILE_MESSAGE)
        return shared

    def renew(self, uploads: Iterable[Upload]) -> None:
        """Mark the uploads as just attached, so that `_sweep` keeps them for another day."""
        with self._database.write() as db:
            db.executemany(
                "UPDATE uploads SET created = ? WHERE id = ?",
                [(time.time(), upload.id) for upload in uploads],
            )

    def discard(self, owner: Owner, uploads: Iterable[Upload], keep_cache: bool = False) -> None:
        """Remove the given uploads that no turn or case uses, and any files and cache entries left unused."""
        uploads = list(uploads)
        if not uploads:
            return
        with self._database.write() as db:
            db.executemany(
                f"DELETE FROM uploads WHERE id = ? AND owner = ? AND {UNUSED}",
                [(upload.id, owner) for upload in uploads],
            )
        self._remove_unused_files({upload.sha256 for upload in uploads}, keep_cache)

    def discard_unsent(self, before: float, kinds: Collection[OwnerKind]) -> None:
        """Remove the uploads of these kinds of owner that were attached before that time and never sent."""
        with self._database.read() as db:
            rows = db.execute(f"SELECT * FROM uploads WHERE created < ? AND {UNUSED}", (before,)).fetchall()
        for row in rows:
            if (owner := Owner.of(row["owner"])).kind in kinds:
                self.discard(owner, [upload_from_row(row)])

    def delete_kv_blocks(self, uploads: Iterable[Upload]) -> None:
        """Delete the KV blocks that were offloaded for these files.

        The blocks also encode the prompt text before the file. They must be deleted with their chat, even if
        another chat still uses the file.
        """
        for upload in uploads:
            self._cache.forget_kind(upload.sha256, KV_SUFFIX)

    def _total_bytes(self, owners: Iterable[Owner]) -> int:
        """Sum the sizes of the owners' files. Identical files are stored once, so they count once."""
        with self._database.read() as db:
            query = "SELECT sha256 FROM uploads WHERE owner = ?"
            hashes = {row["sha256"] for owner in owners for row in db.execute(query, (owner,))}
        return sum(map(self.size, hashes))

    def _sweep(self) -> None:
        """Remove old uploads that were never sent, and partial copies left by a killed process."""
        cutoff = time.time() - ABANDONED_AFTER_S
        self.discard_unsent(cutoff, set(OwnerKind) - {OwnerKind.API_FILES})
        for partial in self._folder.glob("*.partial"):
            with suppress(FileNotFoundError):  # another upload has just finished
                if partial.stat().st_mtime < cutoff:
                    partial.unlink()

    def _remove_unused_files(self, hashes: set[str], keep_cache: bool) -> None:
        # This runs after the row deletions are committed, so a rollback cannot restore a row without a file.
        with self._database.write() as db:
            for sha256 in hashes:
                if not db.execute("SELECT 1 FROM uploads WHERE sha256 = ?", (sha256,)).fetchone():
                    self.path(sha256).unlink(missing_ok=True)
                    if not keep_cache:
                        self._cache.forget(sha256)


def upload_from_row(row: sqlite3.Row) -> Upload:
    return Upload(row["id"], row["sha256"], row["name"], _MEDIA_INFO.validate_json(row["info"]))


def _copy(chunks: Iterable[bytes], target: Path, name: str) -> str:
    digest = hashlib.sha256()
    with target.open("wb") as file:
        for chunk in chunks:
            if file.tell() + len(chunk) > MAX_BYTES:
                raise UnreadableError(name, TOO_LARGE)
            digest.update(chunk)
            file.write(chunk)
    return digest.hexdigest()
