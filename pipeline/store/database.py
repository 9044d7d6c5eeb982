"""Wraps the SQLite file: runs transactions, migrates on opening and turns failures into readable errors."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pipeline.errors import FrametalkError, writing
from pipeline.owner import Owner
from pipeline.store.migrations import MIGRATIONS

DATABASE = "chats.sqlite3"

sqlite3.register_adapter(Owner, str)


class Database:
    """Opens a connection per transaction, so any thread or process may use it.

    It uses SQLite's rollback journal rather than WAL, so that chats can still be read when the disk is full.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with writing(f"chats in {path.parent}"):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.write() as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > len(MIGRATIONS):
                raise FrametalkError(f"{path} was written by a newer Frametalk; upgrade to open it.")
            for new_version, statements in enumerate(MIGRATIONS[version:], version + 1):
                for statement in statements:
                    db.execute(statement)
                db.execute(f"PRAGMA user_version = {new_version}")

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        with self._transaction("BEGIN", "read") as db:
            yield db

    @contextmanager
    def write(self) -> Iterator[sqlite3.Connection]:
        """Open an atomic write transaction. There is only one writer at a time, across all processes."""
        with self._transaction("BEGIN IMMEDIATE", "save") as db:
            yield db

    @contextmanager
    def _transaction(self, begin: str, verb: str) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as db:
                db.row_factory = sqlite3.Row
                db.execute("PRAGMA foreign_keys = ON")
                db.execute("PRAGMA secure_delete = ON")
                db.execute(begin)
                yield db
                db.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            is_disk_full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            cause = "the disk is full" if is_disk_full else str(error)
            raise FrametalkError(f"Could not {verb} the chats in {self.path}: {cause}.") from error
