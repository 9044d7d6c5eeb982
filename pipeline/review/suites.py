"""Builds cases from a suite: either a table of rows, or a folder of media with a list of questions.

All malformed rows and missing files are collected, and reported in a single error.
"""

import ast
import datetime
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from string import ascii_uppercase as LETTERS
from typing import Any

from pipeline.errors import FrametalkError
from pipeline.media import subtitles
from pipeline.media.source import UnreadableError
from pipeline.review import suite_files
from pipeline.review.records import Case
from pipeline.settings import MAX_TEXT_CHARACTERS
from pipeline.strings import decode_text, pluralize, well_formed

MAX_CASES = 20_000
MAX_CASE_FILES = 32
QUESTIONS = "questions.txt"
NOT_MEDIA = {
    *suite_files.SUFFIXES,
    ".txt",
    ".md",
    ".json",
    ".toml",
    ".yaml",
    ".yml",
    *subtitles.SUFFIXES,
    ".db",
    ".ini",
}
LETTERED_OPTION = re.compile(r"\(?([A-Za-z])(?:[.):]\s*(.*))?", re.DOTALL)  # "B", "(b)" or "B. Green"

Exists = Callable[[str], bool]


class SuiteError(FrametalkError):
    def __init__(self, name: str, problems: Sequence[str]) -> None:
        self.problems = problems
        how_many = f"{pluralize(len(problems), 'problem')}: " if len(problems) > 1 else ""
        super().__init__(f"Cannot run {name}: {how_many}{'; '.join(problems)}.")


class _MalformedRowError(Exception):
    pass


def read_suite(path: Path, questions: Sequence[str], ignored: Path) -> tuple[list[Case], Path]:
    """Return the cases, and the folder that their file names are relative to.

    Files under `ignored`, the output folder, are skipped.
    """
    if path.is_dir():
        files = [file for file in path.rglob("*") if file.is_file() and not file.is_relative_to(ignored)]
        names = [well_formed(file.relative_to(path).as_posix()) for file in files]
        if questions:
            return from_folder(path.name, names, questions), path
        path = path / find_questions_file(path.name, names)
        if path.name.lower() == QUESTIONS:
            lines = decode_text(_read(path)).splitlines()
            return from_folder(path.parent.name, names, lines), path.parent
    elif questions:
        raise FrametalkError(f"--question is for a folder, and {path.name} is not one.")
    return from_table(
        path.name, _read(path), lambda name: find_file(path.parent, name) is not None
    ), path.parent


def find_questions_file(folder: str, names: Iterable[str]) -> str:
    """Return the name of the top-level file that holds the folder's questions."""
    top = [name for name in names if "/" not in name and not name.startswith((".", "~$"))]
    found = [name for name in top if name.lower() == QUESTIONS or name.lower().endswith(suite_files.SUFFIXES)]
    if len(found) > 1:
        raise FrametalkError(
            f"Cannot tell which has the questions for {folder}: {' or '.join(sorted(found))}."
        )
    if not found:
        raise FrametalkError(f"There are no questions for {folder}; give some, or put them in {QUESTIONS}.")
    return found[0]


def from_folder(folder: str, names: Iterable[str], questions: Iterable[str]) -> list[Case]:
    """Return a case for every combination of a media file and a question."""
    media = [
        name
        for name in sorted(names)
        if PurePosixPath(name).suffix.lower() not in NOT_MEDIA and not re.search(r"(^|/)(\.|__MACOSX/)", name)
    ]
    asked = [well_formed(question).strip() for question in questions if question.strip()]
    _check_size(folder, len(media) * len(asked), "questions" if media else "videos or photos")
    return [Case((name,), question) for name in media for question in asked]


def from_table(name: str, data: bytes, exists: Exists) -> list[Case]:
    rows = suite_files.read_table(name, data)
    _check_size(name, len(rows), "questions")
    cases, problems, checked_files = [], [], set[str]()
    for row in rows:
        try:
            if row.problem:
                raise _MalformedRowError(row.problem)
            files = _files(row.cells.get("file"))
            problems += [
                f"row {row.number}: {f} is missing" for f in files if f not in checked_files and not exists(f)
            ]
            checked_files.update(files)
            cases.append(_case(files, row.cells))
        except _MalformedRowError as problem:
            problems.append(f"row {row.number}: {problem}")
    if problems:
        raise SuiteError(name, problems)
    return cases


def find_file(folder: Path, name: str) -> Path | None:
    """Resolve a file name under `folder`, or return None if it is missing or ambiguous.

    A suite written on Windows or macOS may differ from the disk in letter case or Unicode normalization.
    """
    path = folder
    with suppress(OSError, ValueError):
        for part in Path(name.replace("\\", "/")).parts:
            if not (path / part).exists():
                (part,) = (
                    child.name
                    for child in path.iterdir()
                    if normalize_path(child.name) == normalize_path(part)
                )
            path /= part
        return path
    return None


def normalize_path(name: str) -> str:
    """Normalize a path's slashes, Unicode form and letter case, for comparison."""
    return unicodedata.normalize("NFC", PurePosixPath(name.replace("\\", "/")).as_posix()).casefold()


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(suite_files.MAX_BYTES + 1)
    except OSError as error:
        raise UnreadableError(path.name, str(error.strerror).lower()) from error


def _check_size(name: str, cases: int, wanted: str) -> None:
    if not cases:
        raise SuiteError(name, [f"it has no {wanted}"])
    if cases > MAX_CASES:
        raise SuiteError(name, [f"it has {cases:,} cases, and the limit is {MAX_CASES:,}"])


def _files(cell: object) -> tuple[str, ...]:
    if suite_files.is_blank(cell):
        raise _MalformedRowError("it names no file")
    names = cell if isinstance(cell, list) else [cell]
    if len(names) > MAX_CASE_FILES:
        raise _MalformedRowError(f"it names more than {MAX_CASE_FILES} files")
    return tuple(_text(name, "file").replace("\\", "/") for name in names)


def _case(files: tuple[str, ...], cells: dict[str, Any]) -> Case:
    question = _text(cells.get("question"), "question")
    if not question:
        raise _MalformedRowError("it has no question")
    if len(question) > MAX_TEXT_CHARACTERS:
        raise _MalformedRowError(f"its question is over {MAX_TEXT_CHARACTERS:,} characters")
    options, answer = _options(cells.get("options")), _text(cells.get("answer"), "answer")
    extra_columns = {name: value for name, value in cells.items() if name not in suite_files.COLUMNS}
    return Case(
        files,
        question,
        options,
        expected=(_answer_letter(answer, options) if options else answer) if answer else None,
        tags=tuple(dict.fromkeys(filter(None, _items(cells.get("tags"), "tags", r"[\n|;,]")))),
        columns=json.loads(well_formed(json.dumps(extra_columns, default=str, ensure_ascii=False))),
    )


def _text(cell: object, column: str) -> str:
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        raise _MalformedRowError(
            f"the spreadsheet made a date or time of its {column}; format the cell as text"
        )
    if isinstance(cell, list | dict):
        raise _MalformedRowError(f"its {column} is not text")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else well_formed(str(cell)).replace("\r\n", "\n").strip()


def _items(cell: object, column: str, separator: str) -> list[str]:
    """Parse a cell as a list. It may be a list already, a JSON or Python literal, or separated text."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*]\s*", cell, re.DOTALL):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            try:
                cell = list(ast.literal_eval(cell.strip()))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                raise _MalformedRowError(
                    f"its {column} look like a list but are not one; quote each"
                ) from None
    if isinstance(cell, list):
        return [_text(item, column) for item in cell]
    return [item.strip() for item in re.split(separator, _text(cell, column)) if item.strip()]


def _options(cell: object) -> tuple[str, ...]:
    # A comma is never the separator, because options often contain commas.
    separator = next((mark for mark in "\n|" if mark in str(cell).strip()), ";")
    options = _items(cell, "options", re.escape(separator))
    if not options:
        return ()
    if len(options) == 1:
        raise _MalformedRowError("it has only one option; separate them with |")
    if len(options) > len(LETTERS) or not all(options):
        raise _MalformedRowError(f"it has an empty option, or more than {len(LETTERS)}")
    lettered = [match for option in options if (match := LETTERED_OPTION.fullmatch(option)) and match[2]]
    if "".join(match[1] for match in lettered).upper() == LETTERS[: len(options)]:
        return tuple(match[2] for match in lettered)
    return tuple(options)


def _answer_letter(answer: str, options: tuple[str, ...]) -> str:
    """Return the letter of the option that the expected answer names, by its text or by its letter."""
    by_letter = dict(zip(LETTERS, (option.casefold() for option in options), strict=False))
    letters = {letter for letter, option in by_letter.items() if option == answer.casefold()}
    match = LETTERED_OPTION.fullmatch(answer)
    if match and (option := by_letter.get(match[1].upper())) and (match[2] or option).casefold() == option:
        letters.add(match[1].upper())
    if len(letters) > 1:
        raise _MalformedRowError(f"its answer {answer!r:.40} could be option {' or '.join(sorted(letters))}")
    if not letters:
        raise _MalformedRowError(f"its answer {answer!r:.40} is neither an option nor an option's letter")
    return letters.pop()
