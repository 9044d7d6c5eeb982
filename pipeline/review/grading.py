"""Asking a multiple-choice question, and telling whether an answer is the right one."""

import re
import unicodedata
from string import ascii_uppercase as LETTERS

from pipeline.review.records import Case

# "B", "(B)", "B. Green" or "the answer is B", but not the article in "A beetle".
LEADING_LETTER = re.compile(r"\W*([A-Z])(?:[.):,]|\W*$|\s*\n)|\W*([a-z])\W*$")
NAMED_LETTER = re.compile(r"(?i:answer|option|choice)(?: is)?\W+(?!A [a-z]|I [a-z])([A-Z])\b")


def as_asked(case: Case) -> str:
    if not case.options:
        return case.question
    choices = "".join(f"{letter}. {option}\n" for letter, option in zip(LETTERS, case.options, strict=False))
    return f"Question: {case.question}\nChoices:\n{choices}Answer with the letter."


def normalize_answer(case: Case, answer: str) -> str:
    """What two answers must share to count as the same: the letter that they pick, or else their words."""
    return _picked(case.options, answer) or normalize_text(answer)


def is_correct(case: Case, normalized: str | None) -> bool | None:
    """None where there is no answer, or no right one to compare it with."""
    if normalized is None or case.expected is None:
        return None
    if case.options:
        return normalized == case.expected
    expected = normalize_text(case.expected)
    if expected in ("yes", "no"):  # "Yes, there is no doubt" has both
        return next((word for word in normalized.split() if word in ("yes", "no")), None) == expected
    return _has(normalized, expected)


def normalize_text(text: str) -> str:
    """In lower case, so never mistaken for a letter. A number keeps its sign and its point."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(re.findall(r"(?:(?<!\w)-)?\d+(?:[.,:]\d+)*|[^\W_]+", folded)) or folded.strip()


def _picked(options: tuple[str, ...], answer: str) -> str | None:
    by_letter = dict(zip(LETTERS, map(normalize_text, options), strict=False))
    found = LEADING_LETTER.match(answer) or NAMED_LETTER.search(answer)
    if found and (letter := (found[1] or found[2]).upper()) in by_letter:
        return letter
    said = normalize_text(answer)
    named = {letter: words for letter, words in by_letter.items() if _has(said, words)}
    longest = max(named, key=lambda letter: len(named[letter]), default="")
    # "Dark green" names "Green" too, and still picks one.
    return longest if longest and all(_has(named[longest], words) for words in named.values()) else None


def _has(text: str, phrase: str) -> bool:
    return f" {phrase} " in f" {text} "
