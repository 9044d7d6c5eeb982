"""Sets disk space aside for SQLite's rollback journal, without which not even a deletion can commit."""

import os
from contextlib import suppress
from pathlib import Path

SPARE_BYTES = 2**20  # for the rows that a transaction adds
CHUNK_BYTES = 2**20


class JournalReserve:
    """A file that is large enough to give its space to any journal. Change it only under the write lock.

    A journal holds each page of the database at most once, with eight more bytes per page.
    """

    def __init__(self, database: Path) -> None:
        self._database = database
        self._path = database.with_name(f"{database.name}-reserve")

    def refill(self) -> None:
        """Grow the file to its full size, or as far as the disk allows."""
        with suppress(OSError), self._path.open("ab", buffering=0) as file:
            wanted = self._database.stat().st_size * 101 // 100 + SPARE_BYTES
            while (missing := wanted - file.tell()) > 0:
                # Zeros would take no space on a file system that compresses.
                file.write(os.urandom(min(missing, CHUNK_BYTES)))

    def release(self) -> None:
        with suppress(OSError):
            self._path.unlink()
