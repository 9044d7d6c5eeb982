"""Moves everything that one owner has stored to another, such as a browser's chats to an account."""

import re
import secrets
import sqlite3
from dataclasses import dataclass

from pipeline.owner import Owner, OwnerKind
from pipeline.review.store import personal_id
from pipeline.store.chats import HAS_TURNS
from pipeline.store.database import Database
from pipeline.strings import pluralize

BROWSER_NAME = re.compile(r"[0-9a-f]{64}")  # the hash of its cookie


@dataclass(frozen=True)
class Holdings:
    chats: int = 0
    reviews: int = 0

    def __bool__(self) -> bool:
        return bool(self.chats or self.reviews)

    def __str__(self) -> str:
        counts = {"chat": self.chats, "review": self.reviews}
        return " and ".join(pluralize(count, noun) for noun, count in counts.items() if count)


def holdings(database: Database, *owners: Owner) -> Holdings:
    chats = f"SELECT count(*) FROM chats WHERE owner = ? AND {HAS_TURNS}"
    reviews = "SELECT count(*) FROM reviews WHERE owner = ?"
    with database.read() as db:
        return Holdings(
            *(
                sum(db.execute(query, (owner,)).fetchone()[0] for owner in owners)
                for query in (chats, reviews)
            )
        )


def browsers(database: Database) -> list[Owner]:
    """Return the browsers that own a chat or a review, the most recently active first."""
    query = """SELECT owner
               FROM (SELECT owner, updated FROM chats UNION ALL SELECT owner, created FROM reviews)
               GROUP BY owner ORDER BY max(updated) DESC"""
    with database.read() as db:
        return [Owner.of(row["owner"]) for row in db.execute(query) if BROWSER_NAME.fullmatch(row["owner"])]


def transfer(database: Database, source: Owner, target: Owner) -> None:
    """Move the chats, files and reviews in one transaction."""
    if source == target:
        return
    with database.write() as db:
        db.execute("PRAGMA defer_foreign_keys = ON")
        for review in db.execute(
            "SELECT * FROM reviews WHERE owner = ? AND kind != 'run'", (source,)
        ).fetchall():
            # Such a review is found by an id that is derived from its owner. If the target has one already,
            # this one stays a separate review.
            new_id = personal_id(target, review["kind"], review["title"] if review["kind"] == "suite" else "")
            is_taken = db.execute("SELECT 1 FROM reviews WHERE id = ?", (new_id,)).fetchone()
            _change_review_id(db, review["id"], secrets.token_hex(16) if is_taken else new_id)
        for table in ("chats", "turns", "uploads", "reviews"):
            db.execute(f"UPDATE {table} SET owner = ? WHERE owner = ?", (target, source))


def _change_review_id(db: sqlite3.Connection, old: str, new: str) -> None:
    db.execute("UPDATE reviews SET id = ? WHERE id = ?", (new, old))
    for table in ("candidates", "cases", "reveals"):
        db.execute(f"UPDATE {table} SET review_id = ? WHERE review_id = ?", (new, old))
    file_owners = (Owner(OwnerKind.REVIEW, new), Owner(OwnerKind.REVIEW, old))
    db.execute("UPDATE uploads SET owner = ? WHERE owner = ?", file_owners)
