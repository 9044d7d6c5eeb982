"""Reads one time as people type it: 1:30, "90 s", "a minute and a half", "minute 2" or 1分30秒."""

import re
import unicodedata
from functools import cache

from num2words import num2words

from pipeline.strings import clock_seconds

MAX_SPELLED_NUMBER = 999
UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}

# Every pattern here is for text that `normalized` has returned, and needs re.ASCII and re.IGNORECASE.
FLAGS = re.ASCII | re.IGNORECASE
_STARTS = r"(?<![\w:])(?<!\d[.,])"
_VALUE = r"\d{1,6}(?:\.\d+)?"
NUMBER = rf"{_STARTS}{_VALUE}"
# 1:23, 01:02:03 or 83:45.5, but not a ratio such as 16:9 or a time of day such as 3:30 pm.
CLOCK = r"(?<![0-9A-Za-z_:.])(?:\d{1,2}:[0-5]\d|\d{1,4}):[0-5]\d(?:\.\d+)?(?!:?\d|\s?[apAP]\.?[mM]\b)"

_HOURS = rf"{_VALUE}[ -]?(?:hours?|hrs?|h)(?![a-z])"
_MINUTES = rf"{_VALUE}(?:[ -]?(?:minutes?|mins?|mn)|m| m(?= ?\d+ ?s))(?![a-z])"  # "4 m" is metres
_SECONDS = rf"{_VALUE}[ -]?(?:seconds?|secs?|s)(?![a-z])"
_JOINED = r"\.?(?:,? ?|,? and )(?=[0-5]?\d(?!\d))"  # a smaller unit follows, with a value below 60
# The 30 of "1 min 30". One digit is not enough before a word: "at 2 minutes 3 people arrive".
_REST = r" ?(?:[0-5]\d|\d(?! ?(?!to\b|and\b)[a-z]))(?![\w:]|\.\d|[ -]?(?:hour|min|sec))"
_FROM_MINUTES = rf"{_MINUTES}(?:{_JOINED}{_SECONDS}|{_REST})?"
_FROM_HOURS = rf"{_HOURS}(?:{_JOINED}(?:{_FROM_MINUTES}|{_SECONDS})|{_REST})?"
AMOUNT = rf"{_STARTS}(?:{_FROM_HOURS}|{_FROM_MINUTES}|{_SECONDS})"
NUMBERED = rf"\b(?:minute|second)s? {_VALUE}(?![\w:])"
TIME = rf"(?:{CLOCK}(?: ?(?:minutes?|mins?)\b)?|{AMOUNT}|{NUMBERED})"

_UNIT_WORD = r"(?:hour|minute|min|second|sec)"
# These are applied in order, after the number words have become digits.
_REWRITES = [
    (r"(?<=\d) ?(?:个|個)?(?:小时|小時|時間|시간)", " hours "),
    (r"(?<=\d) ?(?:分钟|分鐘|分間|分(?!之|の\d)|분)", " minutes "),
    (r"(?<=\d) ?(?:秒钟|秒鐘|秒間|秒|초)", " seconds "),
    (r"(hours|minutes) 半", r"\1 30 "),
    (r"\b(?:a )?quarter of an hour", "15 minutes"),
    (rf"\b(?:half an?|(?<!and )a half|(?<!a )half)[ -]({_UNIT_WORD})\b", r"0.5 \1"),
    (rf"\ban? ({_UNIT_WORD})\b(?! (?!and|in|into|mark|before|after|from|to|on|\d)[a-z])", r"1 \1"),
    (rf"\b(first|last|final) ({_UNIT_WORD} and a half)", r"\1 1 \2"),
    (rf"\bafter the first ({_UNIT_WORD})\b", r"after 1 \1"),
    (r"\bafter the first (?=\d)", "after "),
    (rf"(\d+) ({_UNIT_WORD}s?) and (?:a|1) half", r"\1.5 \2"),
    (r"(\d+)(?:[ -]and[ -](?:a|1)[ -]half| 1/2)", r"\1.5"),
    (r"(\d) point (\d)", r"\1.\2"),
    (r"(?<![\w:.,])(\d+),(\d\d?)(?= ?(?:h|min|s)[a-z]*\b)", r"\1.\2"),  # a decimal comma
    (r"(?<![\w:.,])(\d{1,3}),(\d{3})\b", r"\1\2"),
    (r"(?<![\w:])(\d{1,3})['\u2019\u2032] ?([0-5]\d)(?:''|[\"\u201d\u2032]+)?(?!\w)", r"\1:\2"),  # 1'30"
    (rf"\b(?:a )?couple (?:of )?({_UNIT_WORD}s)", r"2 \1"),
    (rf"\b(first|last|final|opening|closing) few ({_UNIT_WORD}s)", r"\1 5 \2"),
    (r"\s+", " "),
]


def normalized(text: str) -> str:
    """Return the text with its numbers in ASCII digits, and its units of time in English."""
    text = " ".join(unicodedata.normalize("NFKC", text.replace("½", " and a half")).split())
    text = re.sub(r"(?:\b[a-z]+\b[ -]?)+", lambda words: _with_digits(words[0]), text, flags=FLAGS)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=FLAGS)
    return text


def seconds(time: str, unit: int = 1) -> float:
    """Return the seconds in a `TIME`. A bare number counts in `unit` seconds."""
    if ":" in time:
        return clock_seconds(re.sub(r"[^\d:.]", "", time))
    values = re.findall(_VALUE, time)
    return sum(float(value) * each for value, each in zip(values, units(time) or [unit], strict=True))


def units(time: str) -> list[int]:
    """Return the units that a `TIME` is written in, in seconds, from the largest to the smallest."""
    if ":" in time:
        return [3600, 60, 1][-time.count(":") - 1 :]
    written = [UNIT_SECONDS[letter] for letter in re.findall(r"(?<![a-z])[hms]", time.lower())]
    has_rest = written and len(re.findall(_VALUE, time)) > len(written)
    return [*written, written[-1] // 60] if has_rest else written


def ordinal(word: str) -> int | None:
    """Return 3 for "third" or "3rd"."""
    digits = re.fullmatch(r"(\d{1,4})(?:st|nd|rd|th)", word, FLAGS)
    return int(digits[1]) if digits else _number_words("ordinal").get(tuple(word.lower().split("-")))


def _with_digits(run: str) -> str:
    """Replace the longest number at each place in a run of words."""
    numbers, pieces = _number_words("cardinal"), re.split(r"([ -])", run)
    words, text, start = [word.lower() for word in pieces[::2]], "", 0
    while start < len(words):
        ends = range(min(start + 5, len(words)), start, -1)  # "nine hundred and ninety nine" has five words
        end = next((end for end in ends if tuple(words[start:end]) in numbers), start + 1)
        text += str(numbers.get(tuple(words[start:end]), pieces[2 * start]))
        text += "".join(pieces[2 * end - 1 : 2 * end])
        start = end
    return text


@cache
def _number_words(form: str) -> dict[tuple[str, ...], int]:
    """Return each number by its words, with and without "and", and with "a hundred" for "one hundred"."""
    numbers = {}
    for number in range(MAX_SPELLED_NUMBER + 1):
        spelled = num2words(number, to=form).replace("-", " ")
        for variant in (spelled, spelled.replace(" and ", " ")):
            for words in (variant, variant.replace("one hundred", "a hundred")):
                numbers[tuple(words.split())] = number
    return numbers
