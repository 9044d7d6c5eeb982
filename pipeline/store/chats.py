"""Stores chats and their turns. Every query that reads a chat's content is filtered by owner."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from pipeline.conversation import AnsweredBy, Evidence, ModelIdentity, Shown
from pipeline.errors import NotFoundError
from pipeline.events import Done, Turn
from pipeline.owner import Owner, OwnerKind
from pipeline.store.database import Database
from pipeline.store.files import ABANDONED_AFTER_S
from pipeline.store.uploads import upload_from_row
from pipeline.strings import well_formed

MAX_TITLE = 120
MAX_SEARCH_WORDS = 12
HAS_TURNS = "EXISTS (SELECT 1 FROM turns WHERE chat_id = chats.id)"
HAS_WORD = """(contains(title, ?) OR EXISTS (
    SELECT 1 FROM turns LEFT JOIN answers ON turn_id = turns.id
    WHERE chat_id = chats.id AND contains(question || ' ' || coalesce(text, ''), ?)))"""

_SHOWN, _EVIDENCE = TypeAdapter(Shown), TypeAdapter(Evidence)


@dataclass(frozen=True)
class ChatSummary:
    id: str
    title: str
    created: float
    updated: float


class ChatStore:
    """A chat is created with its first turn. Without turns it is not listed, but keeps its name for a day."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def summaries(self, owner: Owner, limit: int = -1, words: Sequence[str] = ()) -> list[ChatSummary]:
        """Return the most recently used chats that have all the words in their name, questions or answers."""
        folded = [well_formed(word).casefold() for word in words[:MAX_SEARCH_WORDS]]
        condition = " AND ".join(["owner = ?", HAS_TURNS, *[HAS_WORD] * len(folded)])
        query = (
            f"SELECT id, title, created, updated FROM chats WHERE {condition} ORDER BY updated DESC LIMIT ?"
        )
        with self._database.read() as db:
            # SQLite's own LIKE ignores case only in ASCII.
            db.create_function("contains", 2, lambda text, word: word in text.casefold(), deterministic=True)
            rows = db.execute(query, (owner, *(word for word in folded for _ in range(2)), limit))
            return [ChatSummary(*row) for row in rows]

    def summary(self, owner: Owner, chat_id: str) -> ChatSummary | None:
        with self._database.read() as db:
            query = "SELECT id, title, created, updated FROM chats WHERE id = ? AND owner = ?"
            row = db.execute(query, (chat_id, owner)).fetchone()
        return ChatSummary(*row) if row else None

    def count(self, owner: Owner) -> int:
        with self._database.read() as db:
            return int(db.execute("SELECT count(*) FROM chats WHERE owner = ?", (owner,)).fetchone()[0])

    def version(self, owner: Owner, chat_id: str) -> tuple[int, ...]:
        """Return a value that changes whenever the chat's turns do, since they are immutable."""
        query = """SELECT count(*), max(id), count(turn_id) FROM turns LEFT JOIN answers ON turn_id = id
                   WHERE chat_id = ? AND owner = ?"""
        with self._database.read() as db:
            return tuple(db.execute(query, (chat_id, owner)).fetchone())

    def idle(self, kind: OwnerKind, since: float) -> list[tuple[Owner, str]]:
        """Return (owner, chat id) for this kind of owner's chats with no question after `since`."""
        with self._database.read() as db:
            rows = db.execute("SELECT owner, id FROM chats WHERE updated < ?", (since,)).fetchall()
        return [(owner, row["id"]) for row in rows if (owner := Owner.of(row["owner"])).kind is kind]

    def turns(self, owner: Owner, chat_id: str) -> list[Turn]:
        with self._database.read() as db:
            parts = db.execute(
                """SELECT turn_id, kind, shown, uploads.* FROM turns
                   JOIN parts ON turn_id = turns.id JOIN uploads ON uploads.id = upload_id
                   WHERE chat_id = ? AND turns.owner = ? ORDER BY position""",
                (chat_id, owner),
            ).fetchall()
            rows = db.execute(
                """SELECT * FROM turns LEFT JOIN answers ON turn_id = id
                   WHERE chat_id = ? AND owner = ? ORDER BY id""",
                (chat_id, owner),
            ).fetchall()
        media, evidence = defaultdict(list), defaultdict(list)
        for part in parts:
            fields = {"upload": upload_from_row(part), **json.loads(part["shown"])}
            if part["kind"] == "evidence":
                evidence[part["turn_id"]].append(_EVIDENCE.validate_python(fields))
            else:
                media[part["turn_id"]].append(_SHOWN.validate_python(fields))
        return [_turn_from_row(row, media[row["id"]], evidence[row["id"]]) for row in rows]

    def add_turn(
        self,
        owner: Owner,
        chat_id: str,
        question: str,
        media: Sequence[Shown],
        evidence: Sequence[Evidence],
        model: ModelIdentity,
        settings: dict[str, Any],
        replacing: int | None = None,
        answered_by: AnsweredBy = "model",
    ) -> int:
        """Append a question, and return the new turn's id.

        With `replacing`, that turn and all later ones are deleted in the same transaction.
        """
        now = time.time()
        with self._database.write() as db:
            db.execute("INSERT OR IGNORE INTO chats VALUES (?, ?, '', ?, ?)", (chat_id, owner, now, now))
            self._update(db, owner, chat_id, "updated", now)
            if replacing is not None:
                _remove_turns(db, chat_id, replacing)
            title = _default_title(question, media[0].upload.name if media else None)
            db.execute("UPDATE chats SET title = ? WHERE id = ? AND title = ''", (title, chat_id))
            (turn_id,) = db.execute(
                "INSERT INTO turns VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                (chat_id, owner, question, json.dumps(asdict(model)), json.dumps(settings), now, answered_by),
            ).fetchone()
            parts: list[Shown | Evidence] = [*media, *evidence]
            for position, part in enumerate(parts):
                kind = "evidence" if isinstance(part, Evidence) else part.upload.info.kind
                fields = {name: value for name, value in asdict(part).items() if name != "upload"}
                db.execute(
                    "INSERT INTO parts VALUES (?, ?, ?, ?, ?)",
                    (turn_id, position, kind, part.upload.id, json.dumps(fields)),
                )
        return int(turn_id)

    def add_answer(self, turn_id: int, done: Done) -> bool:
        """Store a turn's answer. Return False if the turn has been deleted in the meantime."""
        stats = asdict(done)
        text, finish = stats.pop("answer"), stats.pop("finish")
        token_ids, notices = json.dumps(stats.pop("token_ids")), json.dumps(stats.pop("notices"))
        query = "INSERT INTO answers SELECT id, ?, ?, ?, ?, ? FROM turns WHERE id = ?"
        row = text, token_ids, finish, json.dumps(stats), notices, turn_id
        return self._database.write_even_if_full("save the answer", query, row) > 0

    def rename(self, owner: Owner, chat_id: str, title: str) -> None:
        with self._database.write() as db:
            self._update(db, owner, chat_id, "title", _title(title))

    def remove_turns(self, owner: Owner, chat_id: str, start: int) -> None:
        """Remove the turn with the id `start` and all later ones."""
        with self._database.write() as db:
            self._update(db, owner, chat_id, "updated", now := time.time())
            _remove_turns(db, chat_id, start)
            query = f"DELETE FROM chats WHERE owner = ? AND updated < ? AND NOT {HAS_TURNS}"
            db.execute(query, (owner, now - ABANDONED_AFTER_S))

    def delete(self, owner: Owner, chat_id: str) -> None:
        query = "DELETE FROM chats WHERE id = ? AND owner = ?"
        self._database.write_even_if_full("delete the chat", query, (chat_id, owner))

    def _update(self, db: sqlite3.Connection, owner: Owner, chat_id: str, column: str, value: object) -> None:
        query = f"UPDATE chats SET {column} = ? WHERE id = ? AND owner = ?"
        if not db.execute(query, (value, chat_id, owner)).rowcount:
            raise NotFoundError("There is no such chat.")


def _remove_turns(db: sqlite3.Connection, chat_id: str, start: int) -> None:
    """Remove the turns from `start` on. A title that was made from the first of them goes with it."""
    first = db.execute(
        """SELECT turns.id, question, name FROM turns
           LEFT JOIN parts ON turn_id = turns.id AND position = 0 AND kind != 'evidence'
           LEFT JOIN uploads ON uploads.id = upload_id
           WHERE chat_id = ? ORDER BY turns.id LIMIT 1""",
        (chat_id,),
    ).fetchone()
    if first and first["id"] >= start:
        title = _default_title(first["question"], first["name"])
        db.execute("UPDATE chats SET title = '' WHERE id = ? AND title = ?", (chat_id, title))
    db.execute("DELETE FROM turns WHERE chat_id = ? AND id >= ?", (chat_id, start))


def _default_title(question: str, file_name: str | None) -> str:
    # Without the file's name, many chats would just be called "Describe this".
    return _title(" · ".join(filter(None, [_title(question), file_name])))


def _title(text: str) -> str:
    return " ".join(text.split())[:MAX_TITLE]


def _turn_from_row(row: sqlite3.Row, media: list[Shown], evidence: list[Evidence]) -> Turn:
    answer = None
    if row["finish"] is not None:
        answer = Done(
            answer=row["text"],
            finish=row["finish"],
            token_ids=tuple(json.loads(row["token_ids"])),
            notices=tuple(json.loads(row["notices"])),
            **json.loads(row["figures"]),
        )
    model = ModelIdentity(**json.loads(row["model"]))
    settings = json.loads(row["settings"])
    return Turn(
        row["id"],
        row["question"],
        tuple(media),
        model,
        settings,
        row["created"],
        answer,
        tuple(evidence),
        row["answered_by"],
    )
