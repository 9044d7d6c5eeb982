"""Converts a review's results and verdicts to rows, and writes the rows as JSONL or CSV."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from pipeline.review.grading import format_question
from pipeline.review.judging import CHECKS, unchanged
from pipeline.review.records import Case, Result
from pipeline.review.results import ReviewResults

ExportRow = dict[str, Any]

ANSWER_FIELDS = (
    "finish",
    "ttft_s",
    "tokens_per_s",
    "prompt_tokens",
    "cached_tokens",
    "frames_encoded",
    "notices",
)


def result_rows(review_results: ReviewResults) -> Iterator[ExportRow]:
    for case_id in review_results.cases:
        yield from filter(
            None, (result_row(review_results, case_id, candidate_id) for candidate_id in review_results.names)
        )


def result_row(review_results: ReviewResults, case_id: int, candidate_id: int) -> ExportRow | None:
    """Return the row for one candidate's answer to one case, or None if there is no result yet."""
    case = review_results.cases[case_id]
    result = (
        Result(None, error=case.error)
        if case.error
        else review_results.results.get((case_id, candidate_id, "plain"))
    )
    if result is None:
        return None
    row = _case_columns(case_id, case) | {"model": review_results.names[candidate_id], "answer": result.text}
    if case.expected is not None:
        row |= {"expected": case.expected, "correct": review_results.is_correct(case_id, candidate_id)}
    row |= {"error": result.error or None, "options": case.options, "tags": case.tags}
    for check in CHECKS:
        if (check_result := review_results.results.get((case_id, candidate_id, check))) and check_result.turn:
            row[f"answer_{check}"] = check_result.text
            row[f"unchanged_{check}"] = check in unchanged(
                review_results.normalized_answers, case_id, candidate_id
            )
    if (turn := result.turn) and turn.answer:
        identity = asdict(turn.model)
        row |= {"checkpoint": identity.pop("name"), **identity, "seed": turn.settings.get("seed")}
        row |= {"settings": turn.settings, "prompt": result.prompt}
        row["frames"] = [{"sha256": sha256, "time": time} for sha256, time in result.frames]
        row |= {"tokens": turn.answer.tokens, "seconds": result.seconds}
        row |= {name: getattr(turn.answer, name) for name in ANSWER_FIELDS}
    return row | {
        f"suite_{name}" if name in RESERVED_COLUMNS else name: value for name, value in case.columns.items()
    }


# A suite's extra column with one of these names is exported with the prefix "suite_".
RESERVED_COLUMNS = {
    *(
        "case",
        "model",
        "expected",
        "correct",
        "error",
        "checkpoint",
        "revision",
        "backend",
        "backend_version",
    ),
    *("device", "quantize", "seed", "settings", "prompt", "frames", "tokens", "seconds", *ANSWER_FIELDS),
    *(f"{prefix}_{check}" for prefix in ("answer", "unchanged") for check in CHECKS),
}


def verdict_rows(review_results: ReviewResults) -> Iterator[ExportRow]:
    for (case_id, pair), verdicts in review_results.verdicts.items():
        names = [review_results.names[candidate_id] for candidate_id in pair]
        for reviewer, verdict in verdicts.items():
            if not (verdict.choice or verdict.note or any(verdict.tags)):
                continue
            row = _case_columns(case_id, review_results.cases[case_id]) | {"reviewer": reviewer}
            labels = {"first": "a", "second": "b", "bad": "both bad"} if len(pair) > 1 else {"first": "good"}
            row["verdict"] = verdict.choice and labels.get(verdict.choice, verdict.choice)
            row["winner"] = dict(zip("ab", names, strict=False)).get(row["verdict"])
            for letter, candidate_id, tags in zip("ab", pair, (*verdict.tags, (), ()), strict=False):
                answer = review_results.results[case_id, candidate_id, "plain"].text
                row |= {
                    f"model_{letter}": review_results.names[candidate_id],
                    f"answer_{letter}": answer,
                    f"tags_{letter}": tags,
                }
            when = datetime.fromtimestamp(verdict.time, UTC).isoformat(timespec="seconds")
            yield row | {"note": verdict.note, "blind": verdict.is_blind, "time": when}


def preference_rows(review_results: ReviewResults) -> Iterator[ExportRow]:
    """Yield chosen/rejected pairs in TRL's conversational preference format.

    A follow-up question is skipped if the two candidates' conversations before it differ.
    """
    for (case_id, pair), outcome in review_results.outcomes.items():
        if len(pair) < 2 or outcome not in ("first", "second"):
            continue
        order = pair if outcome == "first" else pair[::-1]
        (*prompt, chosen), (*other_prompt, rejected) = (
            _conversation(review_results, case_id, candidate_id) for candidate_id in order
        )
        if prompt == other_prompt and chosen != rejected:
            file = _case_columns(case_id, review_results.cases[case_id])["file"]
            yield {"prompt": prompt, "chosen": [chosen], "rejected": [rejected], "file": file}


def _conversation(review_results: ReviewResults, case_id: int, candidate_id: int) -> list[dict[str, str]]:
    messages = []
    for turn_id in (*review_results.cases[case_id].earlier, case_id):
        if (
            result := review_results.results.get((turn_id, candidate_id, "plain"))
        ) and result.text is not None:
            messages.append({"role": "user", "content": format_question(review_results.cases[turn_id])})
            messages.append({"role": "assistant", "content": result.text})
    return messages


def _case_columns(case_id: int, case: Case) -> ExportRow:
    return {
        "case": case_id,
        "file": case.files[0] if len(case.files) == 1 else case.files,
        "question": case.question,
    }


def as_jsonl(rows: Iterable[ExportRow]) -> str:
    # Non-ASCII characters stay escaped, because a reader that uses `splitlines` would split at U+2028.
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_csv(rows: Iterable[ExportRow]) -> str:
    """Return the rows as CSV, starting with the byte order mark that Excel needs to detect UTF-8."""
    rows = list(rows)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
    return "\ufeff" + text.getvalue()


def _cell(value: object) -> object:
    """Format a CSV cell. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    is_formula = isinstance(value, str) and (
        value.lstrip()[:1] in tuple("=+-@") or value[:1] in tuple("\t\r")
    )
    return f"'{value}" if is_formula else value


TABLES: dict[str, Callable[[ReviewResults], str]] = {
    "results.jsonl": lambda review_results: as_jsonl(result_rows(review_results)),
    "results.csv": lambda review_results: as_csv(result_rows(review_results)),
    "verdicts.jsonl": lambda review_results: as_jsonl(verdict_rows(review_results)),
    "verdicts.csv": lambda review_results: as_csv(verdict_rows(review_results)),
    "preferences.jsonl": lambda review_results: as_jsonl(preference_rows(review_results)),
}
