"""Attached files, stored once under the hash of their bytes."""

import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from pydantic import TypeAdapter

from pipeline import media
from pipeline.conversation import MediaInfo, Origin, Upload
from pipeline.engine import disk_caches as shelf
from pipeline.errors import FrametalkError, writing
from pipeline.media.source import MAX_BYTES, TOO_LARGE, UnreadableError
from pipeline.store.database import Database
from pipeline.store.files import ABANDONED_AFTER_S
from pipeline.store.media_cache import MediaCache

UNUSED = "id NOT IN (SELECT upload_id FROM parts) AND id NOT IN (SELECT upload_id FROM case_files)"
FILES = "files of "  # before an owner's name, for uploads that stay until they are deleted
GONE = "That file is no longer here; attach it again."

_MEDIA_INFO = TypeAdapter(MediaInfo)


class NotFoundError(FrametalkError):
    """Also for what belongs to somebody else: the two must look the same."""


class Uploads:
    """Files appear and disappear only inside a write transaction, so adding and removing cannot cross."""

    def __init__(self, database: Database, folder: Path, cache: MediaCache) -> None:
        self._database = database
        self._folder = folder
        self._cache = cache

    def path(self, sha256: str) -> Path:
        return self._folder / sha256

    def add(self, owner: str, name: str, chunks: Iterable[bytes], origin: Origin | None = None) -> Upload:
        """Copy, hash and probe a file. One that cannot be read leaves nothing behind."""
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

    def get(self, owner: str, upload_id: str) -> Upload:
        with self._database.read() as db:
            row = db.execute(
                "SELECT * FROM uploads WHERE id = ? AND owner = ?", (upload_id, owner)
            ).fetchone()
        if row is None:
            raise NotFoundError(GONE)
        return upload_from_row(row)

    def size(self, sha256: str) -> int:
        with suppress(FileNotFoundError):
            return self.path(sha256).stat().st_size
        return 0

    def owned(self, owner: str, sha256: str | None = None) -> list[Upload]:
        return list(self.dated(owner, sha256))

    def dated(self, owner: str, sha256: str | None = None) -> dict[Upload, float]:
        """With the time of each, the newest first."""
        query = "SELECT * FROM uploads WHERE owner = ? AND sha256 = coalesce(?, sha256) ORDER BY created DESC"
        with self._database.read() as db:
            return {upload_from_row(row): row["created"] for row in db.execute(query, (owner, sha256))}

    def bytes_of(self, owner: str) -> int:
        """In their chats, their reviews and their API files. Equal files count once."""
        query = """SELECT DISTINCT sha256 FROM uploads WHERE owner IN (:owner, :files)
                   OR owner IN (SELECT 'review ' || id FROM reviews WHERE owner = :owner)"""
        with self._database.read() as db:
            rows = db.execute(query, {"owner": owner, "files": FILES + owner}).fetchall()
        return sum(self.size(sha256) for (sha256,) in rows)

    def bytes_of_all(self, owner_prefix: str) -> int:
        with self._database.read() as db:
            query = "SELECT DISTINCT sha256 FROM uploads WHERE owner GLOB ?"
            rows = db.execute(query, (f"{owner_prefix}*",)).fetchall()
        return sum(self.size(sha256) for (sha256,) in rows)

    def share(self, upload: Upload, owner: str) -> Upload:
        """The same bytes, as another owner's upload."""
        shared = replace(upload, id=secrets.token_hex(16))
        with self._database.write() as db:
            query = "INSERT INTO uploads SELECT ?, ?, sha256, name, info, ? FROM uploads WHERE id = ?"
            if not db.execute(query, (shared.id, owner, time.time(), upload.id)).rowcount:
                raise NotFoundError(GONE)
        return shared

    def renew(self, uploads: Iterable[Upload]) -> None:
        """Count these as attached just now, so that the sweep leaves them for another day."""
        with self._database.write() as db:
            db.executemany(
                "UPDATE uploads SET created = ? WHERE id = ?",
                [(time.time(), upload.id) for upload in uploads],
            )

    def discard(self, owner: str, uploads: Iterable[Upload]) -> None:
        """Remove those that no turn or case uses, with the files and cache entries left unneeded."""
        uploads = list(uploads)
        if not uploads:
            return
        with self._database.write() as db:
            db.executemany(
                f"DELETE FROM uploads WHERE id = ? AND owner = ? AND {UNUSED}",
                [(upload.id, owner) for upload in uploads],
            )
        self._remove_unused_files({upload.sha256 for upload in uploads})

    def discard_unsent(self, before: float, owner_prefix: str = "") -> None:
        with self._database.read() as db:
            query = f"""SELECT * FROM uploads
                        WHERE created < ? AND owner GLOB ? AND owner NOT LIKE '{FILES}%' AND {UNUSED}"""
            rows = db.execute(query, (before, f"{owner_prefix}*")).fetchall()
        for row in rows:
            self.discard(row["owner"], [upload_from_row(row)])

    def forget_prompts(self, uploads: Iterable[Upload]) -> None:
        """The KV blocks under a file also hold the words before it, and another chat may keep the file."""
        for upload in uploads:
            self._cache.forget_kind(upload.sha256, shelf.SUFFIX)

    def _sweep(self) -> None:
        """Remove the files that were attached but never sent, and those that a killed process half copied."""
        cutoff = time.time() - ABANDONED_AFTER_S
        self.discard_unsent(cutoff)
        for partial in self._folder.glob("*.partial"):
            with suppress(FileNotFoundError):  # another upload has just finished
                if partial.stat().st_mtime < cutoff:
                    partial.unlink()

    def _remove_unused_files(self, hashes: set[str]) -> None:
        # After the rows are committed: a rollback must never bring back a row whose file is gone.
        with self._database.write() as db:
            for sha256 in hashes:
                if not db.execute("SELECT 1 FROM uploads WHERE sha256 = ?", (sha256,)).fetchone():
                    self.path(sha256).unlink(missing_ok=True)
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
