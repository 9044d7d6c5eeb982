"""A suite's rows, or a folder with its questions, as cases. Every problem is found before any is raised."""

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
from pipeline.media.source import UnreadableError
from pipeline.review import suite_files
from pipeline.review.records import Case
from pipeline.settings import MAX_TEXT_CHARACTERS
from pipeline.strings import count, well_formed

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
    ".srt",
    ".vtt",
    ".db",
    ".ini",
}
NUMBERED = re.compile(r"\(?([A-Za-z])(?:[.):]\s*(.*))?", re.DOTALL)  # "B", "(b)" or "B. Green"

Exists = Callable[[str], bool]


class SuiteError(FrametalkError):
    def __init__(self, name: str, problems: Sequence[str]) -> None:
        self.problems = problems
        how_many = f"{count(len(problems), 'problem')}: " if len(problems) > 1 else ""
        super().__init__(f"Cannot run {name}: {how_many}{'; '.join(problems)}.")


class _Malformed(Exception):
    pass


def read_suite(path: Path, questions: Sequence[str], ignored: Path) -> tuple[list[Case], Path]:
    """The cases, and the folder that their files are relative to. `ignored` is where the results go."""
    if path.is_dir():
        files = [file for file in path.rglob("*") if file.is_file() and not file.is_relative_to(ignored)]
        names = [well_formed(file.relative_to(path).as_posix()) for file in files]
        if questions:
            return from_folder(path.name, names, questions), path
        path = path / table_among(path.name, names)
        if path.name.lower() == QUESTIONS:
            lines = suite_files.as_text(path.name, _read(path)).splitlines()
            return from_folder(path.parent.name, names, lines), path.parent
    elif questions:
        raise FrametalkError(f"--question is for a folder, and {path.name} is not one.")
    return from_table(
        path.name, _read(path), lambda name: find_file(path.parent, name) is not None
    ), path.parent


def table_among(folder: str, names: Iterable[str]) -> str:
    """The file at the top of a folder that has its questions."""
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
    """Every question about every file."""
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
    cases, problems, sought = [], [], set[str]()
    for row in rows:
        try:
            if row.problem:
                raise _Malformed(row.problem)
            files = _files(row.cells.get("file"))
            problems += [
                f"row {row.number}: {f} is missing" for f in files if f not in sought and not exists(f)
            ]
            sought.update(files)
            cases.append(_case(files, row.cells))
        except _Malformed as problem:
            problems.append(f"row {row.number}: {problem}")
    if problems:
        raise SuiteError(name, problems)
    return cases


def find_file(folder: Path, name: str) -> Path | None:
    """A suite from Windows or a Mac may differ from the disk in case or in its accents' form."""
    path = folder
    with suppress(OSError, ValueError):
        for part in Path(name.replace("\\", "/")).parts:
            if not (path / part).exists():
                (part,) = (child.name for child in path.iterdir() if folded(child.name) == folded(part))
            path /= part
        return path
    return None


def folded(name: str) -> str:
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
        raise _Malformed("it names no file")
    names = cell if isinstance(cell, list) else [cell]
    if len(names) > MAX_CASE_FILES:
        raise _Malformed(f"it names more than {MAX_CASE_FILES} files")
    return tuple(_text(name, "file").replace("\\", "/") for name in names)


def _case(files: tuple[str, ...], cells: dict[str, Any]) -> Case:
    question = _text(cells.get("question"), "question")
    if not question:
        raise _Malformed("it has no question")
    if len(question) > MAX_TEXT_CHARACTERS:
        raise _Malformed(f"its question is over {MAX_TEXT_CHARACTERS:,} characters")
    options, answer = _options(cells.get("options")), _text(cells.get("answer"), "answer")
    others = {name: value for name, value in cells.items() if name not in suite_files.COLUMNS}
    return Case(
        files,
        question,
        options,
        expected=(_letter(answer, options) if options else answer) if answer else None,
        tags=tuple(dict.fromkeys(filter(None, _items(cells.get("tags"), "tags", r"[\n|;,]")))),
        columns=json.loads(well_formed(json.dumps(others, default=str, ensure_ascii=False))),
    )


def _text(cell: object, column: str) -> str:
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta):
        raise _Malformed(f"the spreadsheet made a date or time of its {column}; format the cell as text")
    if isinstance(cell, list | dict):
        raise _Malformed(f"its {column} is not text")
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else well_formed(str(cell)).replace("\r\n", "\n").strip()


def _items(cell: object, column: str, separator: str) -> list[str]:
    """A list, one written as in JSON or Python, or a text with separators."""
    if isinstance(cell, str) and re.fullmatch(r"\s*\[.*]\s*", cell, re.DOTALL):
        try:
            cell = json.loads(cell)
        except (ValueError, RecursionError):
            try:
                cell = list(ast.literal_eval(cell.strip()))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                raise _Malformed(f"its {column} look like a list but are not one; quote each") from None
    if isinstance(cell, list):
        return [_text(item, column) for item in cell]
    return [item.strip() for item in re.split(separator, _text(cell, column)) if item.strip()]


def _options(cell: object) -> tuple[str, ...]:
    # Never commas, which an option may well have.
    separator = next((mark for mark in "\n|" if mark in str(cell).strip()), ";")
    options = _items(cell, "options", re.escape(separator))
    if not options:
        return ()
    if len(options) == 1:
        raise _Malformed("it has only one option; separate them with |")
    if len(options) > len(LETTERS) or not all(options):
        raise _Malformed(f"it has an empty option, or more than {len(LETTERS)}")
    numbered = [found for option in options if (found := NUMBERED.fullmatch(option)) and found[2]]
    if "".join(found[1] for found in numbered).upper() == LETTERS[: len(options)]:
        return tuple(found[2] for found in numbered)
    return tuple(options)


def _letter(answer: str, options: tuple[str, ...]) -> str:
    by_letter = dict(zip(LETTERS, (option.casefold() for option in options), strict=False))
    meant = {letter for letter, option in by_letter.items() if option == answer.casefold()}
    found = NUMBERED.fullmatch(answer)
    if found and (option := by_letter.get(found[1].upper())) and (found[2] or option).casefold() == option:
        meant.add(found[1].upper())
    if len(meant) > 1:
        raise _Malformed(f"its answer {answer!r:.40} could be option {' or '.join(sorted(meant))}")
    if not meant:
        raise _Malformed(f"its answer {answer!r:.40} is neither an option nor an option's letter")
    return meant.pop()
