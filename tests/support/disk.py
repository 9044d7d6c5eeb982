"""Simulates a full disk for SQLite, which needs no privileges."""

import sqlite3


def fill_disk(monkeypatch, home):
    """From now on, a commit fails if the files in `home`, with SQLite's real journal, have grown in all."""

    def used_bytes():
        return sum(path.stat().st_size for path in home.glob("chats.sqlite3*"))

    capacity, connect = used_bytes(), sqlite3.connect

    class Connection(sqlite3.Connection):
        def execute(self, query, *parameters):
            has_journal = query == "COMMIT" and self.total_changes
            if has_journal and used_bytes() > capacity:
                error = sqlite3.OperationalError("database or disk is full")
                error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_FULL, "SQLITE_FULL"
                raise error
            return super().execute(query, *parameters)

    monkeypatch.setattr(
        sqlite3, "connect", lambda *arguments, **options: connect(*arguments, **options, factory=Connection)
    )
