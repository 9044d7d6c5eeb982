"""Formats multiple-choice questions, normalizes answers and grades them."""

import re
import unicodedata
from string import ascii_uppercase as LETTERS

from pipeline.review.records import Case

# These match "B", "(B)", "B. Green" or "the answer is B", but not the article in "A beetle".
LEADING_LETTER = re.compile(r"\W*([A-Z])(?:[.):,]|\W*$|\s*\n)|\W*([a-z])\W*$")
NAMED_LETTER = re.compile(r"(?i:answer|option|choice)(?: is)?\W+(?!A [a-z]|I [a-z])([A-Z])\b")


def format_question(case: Case) -> str:
    """Return the text that the model is asked: the question, with lettered options if it has any."""
    if not case.options:
        return case.question
    choices = "".join(f"{letter}. {option}\n" for letter, option in zip(LETTERS, case.options, strict=False))
    return f"Question: {case.question}\nChoices:\n{choices}Answer with the letter."


def normalize_answer(case: Case, answer: str) -> str:
    """Return the form in which answers are compared: the chosen option's letter, or else normalized text."""
    return _chosen_letter(case.options, answer) or normalize_text(answer)


def is_correct(case: Case, normalized: str | None) -> bool | None:
    """Grade a normalized answer. Return None if there is no answer, or no expected answer."""
    if normalized is None or case.expected is None:
        return None
    if case.options:
        return normalized == case.expected
    expected = normalize_text(case.expected)
    if expected in ("yes", "no"):  # only the first counts: "Yes, there is no doubt" contains both
        return next((word for word in normalized.split() if word in ("yes", "no")), None) == expected
    return _contains_phrase(normalized, expected)


def normalize_text(text: str) -> str:
    """Return the text's words and numbers without punctuation. A number keeps its sign and separators.

    The result is in lower case, so it is never mistaken for an option's letter.
    """
    folded = unicodedata.normalize("NFKC", text).casefold()
    return " ".join(re.findall(r"(?:(?<!\w)-)?\d+(?:[.,:]\d+)*|[^\W_]+", folded)) or folded.strip()


def _chosen_letter(options: tuple[str, ...], answer: str) -> str | None:
    by_letter = dict(zip(LETTERS, map(normalize_text, options), strict=False))
    match = LEADING_LETTER.match(answer) or NAMED_LETTER.search(answer)
    if match and (letter := (match[1] or match[2]).upper()) in by_letter:
        return letter
    normalized = normalize_text(answer)
    mentioned = {letter: words for letter, words in by_letter.items() if _contains_phrase(normalized, words)}
    longest = max(mentioned, key=lambda letter: len(mentioned[letter]), default="")
    # "Dark green" also mentions the option "Green". The longest mention wins if it contains all the others.
    return (
        longest
        if longest and all(_contains_phrase(mentioned[longest], words) for words in mentioned.values())
        else None
    )


def _contains_phrase(text: str, phrase: str) -> bool:
    return f" {phrase} " in f" {text} "
