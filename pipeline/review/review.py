"""One review's rows."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic import TypeAdapter

from pipeline.conversation import ModelIdentity, Upload
from pipeline.errors import NotFoundError
from pipeline.owner import Owner, OwnerKind
from pipeline.review.records import Case, Pair, Result, ReviewKind, Variant, Verdict
from pipeline.store.database import Database
from pipeline.store.uploads import upload_from_row

_CASE, _RESULT, _VERDICT = TypeAdapter(Case), TypeAdapter(Result), TypeAdapter(Verdict)

ResultKey = tuple[int, int, Variant]  # the case, the candidate, and how it was asked
VerdictKey = tuple[int, Pair, str]  # the case, the candidates, and the reviewer


@dataclass(frozen=True)
class Review:
    """A case or a candidate with no position is out of sight, but keeps its answers and verdicts.

    A method that takes a `case_id` reads that case alone, or without one all that are in sight.
    """

    database: Database = field(repr=False)
    id: str
    owner: Owner
    kind: ReviewKind
    title: str
    secret: str = field(repr=False)  # shuffles the sides, and never leaves the server
    checks_looking: bool
    is_shared: bool  # with whoever has its id
    created: float

    @property
    def file_owner(self) -> Owner:
        """It owns its uploads, so they outlive the chat that they came from."""
        return Owner(OwnerKind.REVIEW, self.id)

    def share(self, is_shared: bool) -> None:
        with self.database.write() as db:
            db.execute("UPDATE reviews SET is_shared = ? WHERE id = ?", (is_shared, self.id))

    def cases(self) -> dict[int, Case]:
        rows = self._read("SELECT id, content FROM cases WHERE {cases} ORDER BY position")
        return {row["id"]: _CASE.validate_json(row["content"]) for row in rows}

    def case(self, case_id: int) -> tuple[Case, bool]:
        """And whether it is in sight."""
        for row in self._read("SELECT content, position FROM cases WHERE {cases}", case_id):
            return _CASE.validate_json(row["content"]), row["position"] is not None
        raise NotFoundError("There is no such case.")

    def case_ids(self) -> dict[str, int]:
        """By key, of those in sight."""
        return dict(map(tuple, self._read("SELECT key, id FROM cases WHERE {cases}")))

    def uploads(self, case_id: int | None = None) -> dict[int, list[Upload]]:
        query = """SELECT case_id, uploads.* FROM cases JOIN case_files ON case_id = cases.id
                   JOIN uploads ON uploads.id = upload_id WHERE {cases} ORDER BY case_files.position"""
        uploads, known = defaultdict(list), dict[str, Upload]()
        for row in self._read(query, case_id):
            known[row["id"]] = known.get(row["id"]) or upload_from_row(row)
            uploads[row["case_id"]].append(known[row["id"]])
        return dict(uploads)

    def set_cases(self, cases: Mapping[str, tuple[Case, Sequence[Upload]]]) -> None:
        """By key. Any other goes out of sight."""
        with self.database.write() as db:
            db.execute("UPDATE cases SET position = NULL WHERE review_id = ?", (self.id,))
            for position, (key, (case, uploads)) in enumerate(cases.items()):
                self._put_case(db, key, case, uploads, position)

    def add_case(self, key: str, case: Case, uploads: Sequence[Upload], is_visible: bool = True) -> int:
        with self.database.write() as db:
            return self._put_case(db, key, case, uploads, time.time_ns() if is_visible else None)

    def show_cases(self, case_ids: Sequence[int]) -> None:
        with self.database.write() as db:
            query = "UPDATE cases SET position = ? WHERE id = ? AND review_id = ? AND position IS NULL"
            db.executemany(query, [(time.time_ns() + case_id, case_id, self.id) for case_id in case_ids])

    def remove_case(self, case_id: int) -> None:
        with self.database.write() as db:
            db.execute("DELETE FROM cases WHERE id = ? AND review_id = ?", (case_id, self.id))

    def candidates(self) -> dict[int, str]:
        """Names by id, of those in sight."""
        query = "SELECT id, name FROM candidates WHERE review_id = :id AND position NOTNULL ORDER BY position"
        return dict(map(tuple, self._read(query)))

    def set_candidates(self, records: Mapping[str, dict[str, Any]]) -> list[int]:
        """By name. Any other goes out of sight."""
        with self.database.write() as db:
            db.execute("UPDATE candidates SET position = NULL WHERE review_id = ?", (self.id,))
            return [self._put_candidate(db, name, record) for name, record in records.items()]

    def add_candidate(self, name: str, record: dict[str, Any]) -> int:
        """If that name stands for something else already, this one gets a number after it."""
        with self.database.write() as db:
            query = "SELECT name, record FROM candidates WHERE review_id = ?"
            known = {row["name"]: json.loads(row["record"]) for row in db.execute(query, (self.id,))}
            names = [name, *(f"{name} ({number + 2})" for number in range(len(known)))]
            return self._put_candidate(db, next(n for n in names if known.get(n, record) == record), record)

    def answered_as(self, name: str) -> dict[str, Any]:
        """The record under which that candidate has answered; empty if it has not."""
        query = """SELECT record FROM candidates WHERE review_id = :id AND name = :name
                   AND EXISTS (SELECT 1 FROM results WHERE candidate_id = id AND gist NOTNULL)"""
        return next((json.loads(row["record"]) for row in self._read(query, name=name)), {})

    def model_of(self, candidate_id: int) -> ModelIdentity | None:
        query = "SELECT content FROM results WHERE candidate_id = :candidate AND gist NOTNULL LIMIT 1"
        turns = (_RESULT.validate_json(row[0]).turn for row in self._read(query, candidate=candidate_id))
        return next((turn.model for turn in turns if turn), None)

    def add_result(
        self, case_id: int, candidate_id: int, variant: Variant, result: Result, normalized: str | None
    ) -> None:
        """`normalized` is None for a failure. Does nothing if the case was deleted meanwhile."""
        content = _RESULT.dump_json(result).decode()
        with self.database.write() as db:
            db.execute(
                "INSERT OR REPLACE INTO results SELECT id, ?, ?, ?, ?, ? FROM cases WHERE id = ?",
                (candidate_id, variant, normalized, result.is_final, content, case_id),
            )

    def results(self, case_id: int | None = None) -> dict[ResultKey, Result]:
        rows = self._results("results.content", case_id)
        return {key: _RESULT.validate_json(content) for key, content in rows.items()}

    def normalized_answers(self, case_id: int | None = None) -> dict[ResultKey, str]:
        """Enough to grade and filter by, and many times quicker to read than the results."""
        return {
            key: normalized
            for key, normalized in self._results("gist", case_id).items()
            if normalized is not None
        }

    def finished(self) -> set[ResultKey]:
        return {key for key, is_final in self._results("is_final", None).items() if is_final}

    def verdicts(self, case_id: int | None = None) -> dict[VerdictKey, Verdict]:
        query = """SELECT case_id, pair, reviewer, verdicts.content FROM cases
                   JOIN verdicts ON case_id = id WHERE {cases} ORDER BY position, pair, reviewer"""
        return {
            (judged, tuple(json.loads(pair)), reviewer): _VERDICT.validate_json(content)
            for judged, pair, reviewer, content in self._read(query, case_id)
        }

    def set_verdict(self, case_id: int, pair: Pair, reviewer: str, verdict: Verdict) -> None:
        with self.database.write() as db:
            row = case_id, json.dumps(pair), reviewer, _VERDICT.dump_json(verdict).decode()
            db.execute("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?)", row)

    def reveal_to(self, reviewer: str) -> None:
        with self.database.write() as db:
            db.execute("INSERT OR IGNORE INTO reveals VALUES (?, ?)", (self.id, reviewer))

    def is_revealed_to(self, reviewer: str) -> bool:
        return bool(
            self._read("SELECT 1 FROM reveals WHERE review_id = :id AND reviewer = :who", who=reviewer)
        )

    def _results(self, column: str, case_id: int | None) -> dict[ResultKey, Any]:
        query = f"SELECT case_id, candidate_id, variant, {column} FROM cases JOIN results ON case_id = id"
        return {cast(ResultKey, row[:3]): row[3] for row in self._read(query + " WHERE {cases}", case_id)}

    def _read(self, query: str, case_id: int | None = None, **values: object) -> list[sqlite3.Row]:
        which = "cases.position NOTNULL" if case_id is None else "cases.id = :case"
        with self.database.read() as db:
            query = query.format(cases=f"review_id = :id AND {which}")
            return db.execute(query, {"id": self.id, "case": case_id, **values}).fetchall()

    def _put_case(
        self, db: sqlite3.Connection, key: str, case: Case, uploads: Sequence[Upload], position: int | None
    ) -> int:
        (case_id,) = db.execute(
            """INSERT INTO cases VALUES (NULL, ?, ?, ?, ?) ON CONFLICT (review_id, key)
               DO UPDATE SET position = excluded.position, content = excluded.content RETURNING id""",
            (self.id, key, position, _CASE.dump_json(case).decode()),
        ).fetchone()
        rows = [(case_id, index, upload.id) for index, upload in enumerate(uploads)]
        db.executemany("INSERT OR REPLACE INTO case_files VALUES (?, ?, ?)", rows)
        return int(case_id)

    def _put_candidate(self, db: sqlite3.Connection, name: str, record: dict[str, Any]) -> int:
        (candidate_id,) = db.execute(
            """INSERT INTO candidates VALUES (NULL, :id, :name,
                   (SELECT count(position) FROM candidates WHERE review_id = :id), :record)
               ON CONFLICT (review_id, name)
               DO UPDATE SET position = coalesce(position, excluded.position), record = :record
               RETURNING id""",
            {"id": self.id, "name": name, "record": json.dumps(record)},
        ).fetchone()
        return int(candidate_id)
