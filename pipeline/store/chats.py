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
from pipeline.store.uploads import upload_from_row

MAX_TITLE = 120

_SHOWN, _EVIDENCE = TypeAdapter(Shown), TypeAdapter(Evidence)


@dataclass(frozen=True)
class ChatSummary:
    id: str
    title: str
    created: float
    updated: float


class ChatStore:
    """A chat is created with its first turn, and deleted when its last turn is removed."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def summaries(self, owner: Owner) -> list[ChatSummary]:
        with self._database.read() as db:
            query = "SELECT id, title, created, updated FROM chats WHERE owner = ? ORDER BY updated DESC"
            return [ChatSummary(*row) for row in db.execute(query, (owner,))]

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
        # The title includes the file name. Otherwise many chats would just be called "Describe this".
        title = " · ".join(filter(None, [_title(question), *(shown.upload.name for shown in media[:1])]))
        with self._database.write() as db:
            db.execute(
                "INSERT OR IGNORE INTO chats VALUES (?, ?, ?, ?, ?)",
                (chat_id, owner, _title(title), now, now),
            )
            self._update(db, owner, chat_id, "updated", now)
            if replacing is not None:
                db.execute("DELETE FROM turns WHERE chat_id = ? AND id >= ?", (chat_id, replacing))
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

    def add_answer(self, turn_id: int, done: Done) -> None:
        """Store a turn's answer, unless the turn has been deleted in the meantime."""
        stats = asdict(done)
        text, finish = stats.pop("answer"), stats.pop("finish")
        token_ids, notices = json.dumps(stats.pop("token_ids")), json.dumps(stats.pop("notices"))
        with self._database.write() as db:
            db.execute(
                "INSERT INTO answers SELECT id, ?, ?, ?, ?, ? FROM turns WHERE id = ?",
                (text, token_ids, finish, json.dumps(stats), notices, turn_id),
            )

    def rename(self, owner: Owner, chat_id: str, title: str) -> None:
        with self._database.write() as db:
            self._update(db, owner, chat_id, "title", _title(title))

    def remove_turns(self, owner: Owner, chat_id: str, start: int = 0) -> None:
        """Remove the turn with the id `start` and all later ones; by default, the whole chat."""
        with self._database.write() as db:
            db.execute(
                "DELETE FROM turns WHERE chat_id = ? AND owner = ? AND id >= ?", (chat_id, owner, start)
            )
            db.execute("DELETE FROM chats WHERE id = ? AND id NOT IN (SELECT chat_id FROM turns)", (chat_id,))

    def _update(self, db: sqlite3.Connection, owner: Owner, chat_id: str, column: str, value: object) -> None:
        query = f"UPDATE chats SET {column} = ? WHERE id = ? AND owner = ?"
        if not db.execute(query, (value, chat_id, owner)).rowcount:
            raise NotFoundError("There is no such chat.")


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
