"""Wraps the SQLite file: runs transactions, migrates on opening and turns failures into readable errors."""

import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from pipeline.errors import DiskFullError, FrametalkError, StorageError, writing
from pipeline.failures import log_failure
from pipeline.owner import Owner
from pipeline.store.files import UPLOADS, file_size
from pipeline.store.migrations import MIGRATIONS
from pipeline.store.reserve import JournalReserve

DATABASE = "chats.sqlite3"
LOCK_TIMEOUT_S = 30
INTEGRITY_CHECK_INTERVAL_S = 30
# SQLite reports an exceeded quota as a failed write, and a lack of inodes as a journal that cannot be opened.
NO_ROOM_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_CANTOPEN)

sqlite3.register_adapter(Owner, str)


class Database:
    """Opens a connection per transaction, so any thread or process may use it.

    It uses SQLite's rollback journal rather than WAL, so that chats can still be read when the disk is full.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._reserve = JournalReserve(path)
        self._is_corrupt = False
        self._is_usable = True
        self._integrity_checked_at = -math.inf
        with writing(f"chats in {path.parent}"):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only this error names the path. Those of later transactions can reach a server's visitors.
        with self._transaction("BEGIN IMMEDIATE", f"open the chats in {path}") as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                raise FrametalkError(f"{path} was written by a newer Frametalk; upgrade to open it.")
            db.create_function("upload_size", 1, lambda sha256: file_size(path.parent / UPLOADS / sha256))
            for new_version, statements in enumerate(MIGRATIONS[version:], version + 1):
                for statement in statements:
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {new_version}")
            self._reserve.refill()

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        with self._transaction("BEGIN", "read the chats") as db:
            yield db

    @contextmanager
    def write(self, action: str = "save the chats") -> Iterator[sqlite3.Connection]:
        """Open an atomic write transaction. There is only one writer at a time, across all processes."""
        with self._transaction("BEGIN IMMEDIATE", action) as db:
            self._reserve.refill()
            yield db

    def write_even_if_full(self, action: str, query: str, *rows: Sequence[object]) -> int:
        """Run a statement once for each row of parameters, and return the number of rows that it changed.

        On a full disk this borrows the reserve, so use it only to delete, or to finish work that has begun.
        """
        try:
            with self.write(action) as db:
                return db.executemany(query, rows).rowcount
        except StorageError as error:
            if _error_code(error.__cause__) not in NO_ROOM_CODES:
                raise
        try:
            with self._transaction("BEGIN IMMEDIATE", action) as db:
                self._reserve.release()
                return db.executemany(query, rows).rowcount
        finally:
            with suppress(StorageError), self.write():
                pass  # This takes the reserve back before an upload can fill its space.

    def is_usable(self) -> bool:
        """Return whether the database can be read, and is not known to be corrupt.

        This reads a few pages. Only after a query has found corruption is the whole file checked, at
        intervals, until it has been repaired or replaced.
        """
        try:
            with self._transaction("BEGIN", "read the chats", timeout=0) as db:
                db.execute("SELECT 1 FROM chats LIMIT 1").fetchall()
                now = time.monotonic()
                if self._is_corrupt and now - self._integrity_checked_at >= INTEGRITY_CHECK_INTERVAL_S:
                    self._integrity_checked_at = now
                    self._is_corrupt = db.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok"
            self._is_usable = True
        except StorageError as error:
            # A lock only means that somebody is writing.
            if self._is_usable and _error_code(error.__cause__) != sqlite3.SQLITE_BUSY:
                self._is_usable = False
                log_failure("The database cannot be read", error)
        return self._is_usable and not self._is_corrupt

    @contextmanager
    def _transaction(
        self, begin: str, action: str, timeout: float = LOCK_TIMEOUT_S
    ) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=timeout, isolation_level=None)) as db:
                db.row_factory = sqlite3.Row
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("PRAGMA secure_delete = ON")
                db.execute("PRAGMA temp_store = MEMORY")  # the temporary folder may be on the full disk too
                db.execute(begin)
                yield db
                db.execute("COMMIT")
        except (sqlite3.IntegrityError, sqlite3.DataError) as error:  # the values are at fault, not the file
            raise FrametalkError(f"Could not {action}: {error}.") from error
        except sqlite3.DatabaseError as error:
            primary_code = _error_code(error) & 0xFF
            if primary_code == sqlite3.SQLITE_FULL:
                raise DiskFullError(f"Could not {action}: the disk is full.") from error
            if primary_code == sqlite3.SQLITE_CORRUPT:
                self._is_corrupt = True
            raise StorageError(f"Could not {action}: {error}.") from error


def _error_code(error: BaseException | None) -> int:
    """Return SQLite's extended result code, or 0 for an error that has none."""
    return getattr(error, "sqlite_errorcode", 0)
