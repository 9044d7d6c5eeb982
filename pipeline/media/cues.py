"""Turns the cues of a subtitle file or track into passages of plain speech, each with its speaker."""

import html
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from pipeline.conversation import Passage

# Only these are markup. Anything else in angle brackets or braces is the author's text.
TAG = re.compile(
    r"""</?(?:[ibusc]|em|strong|ruby|v|font|span|lang)(?:\.[\w.-]+)?>
    | <(?:font|span)\s+[\w-]+=[^<>]*> | <lang\s[\w-]+> | <rt>[^<]*(?:</rt>)? | <[\d:]+\.\d+>
    | \{\\[^{}]*\}""",
    re.IGNORECASE | re.VERBOSE,
)
VOICE = re.compile(r"<v(?:\.[\w.-]+)?[ \t]+([^<>]*)>")
LINE_BREAK = re.compile(r"\n|\\N|<br ?/?>|\[br]", re.IGNORECASE)
ENTITY = re.compile(r"&#?\w+;")

ASS_BLOCK = re.compile(r"(?<![\\{])\{([^{}]*)\}(?!\})")  # styling or a comment, which no player shows
ASS_DRAWING_MODE = re.compile(r"\\p(\d+)")
ASS_SIGN_STYLE = re.compile(r"(?<![a-z])(?:signs?|typeset\w*)(?![a-z])", re.IGNORECASE)

MAX_ROLLING_GAP = 0.1  # seconds between two cues of a rolling caption
MAX_FLASH = 0.05  # seconds; YouTube repeats a line in a cue this short while it scrolls up


@dataclass(frozen=True)
class Line:
    speaker: str  # empty if the file does not say
    text: str


@dataclass(frozen=True)
class Cue:
    start: float
    end: float
    lines: tuple[Line, ...]


def tagged_lines(text: str) -> tuple[Line, ...]:
    """Read the text of an SRT, WebVTT or SBV cue."""
    first, *rest = VOICE.split(text)
    return tuple(
        Line(_plain(speaker), plain)
        for speaker, part in zip(["", *rest[::2]], [first, *rest[1::2]], strict=True)
        for line in LINE_BREAK.split(part)
        if (plain := _plain(line))
    )


def ass_lines(event: str) -> tuple[Line, ...]:
    """Read an ASS event in FFmpeg's layout: ReadOrder, Layer, Style, Name, three margins, Effect, Text."""
    fields = event.split(",", 8)
    if len(fields) < 9 or ASS_SIGN_STYLE.search(fields[2]):
        return ()
    text, *rest = ASS_BLOCK.split(fields[8])
    is_drawing = False
    for block, following in zip(rest[::2], rest[1::2], strict=True):
        if modes := ASS_DRAWING_MODE.findall(block):
            is_drawing = bool(modes[-1].strip("0"))
        text += "" if is_drawing else following
    text = re.sub(r"\\([{}])\{?\}?", r"\1", re.sub(r"\\[hn]", " ", text))
    return tuple(
        Line(fields[3].strip(), " ".join(line.split())) for line in text.split("\\N") if line.strip()
    )


def as_passages(cues: Iterable[Cue]) -> list[Passage]:
    """Return one passage for each speaker of each cue, in time order, as in "Ana: Good morning."."""
    # A cue is often written twice, on two layers, for an outline or a shadow.
    ordered = sorted(dict.fromkeys(cue for cue in cues if cue.lines), key=lambda cue: cue.start)
    passages = []
    for cue, repeated in zip(ordered, _rolled_over(ordered), strict=True):
        for speaker, lines in groupby(cue.lines[repeated:], lambda line: line.speaker):
            text = " ".join(line.text for line in lines)
            end = max(cue.start, cue.end)
            passages.append(
                Passage(round(cue.start, 2), round(end, 2), f"{speaker}: {text}" if speaker else text)
            )
    return passages


def _rolled_over(cues: Sequence[Cue]) -> list[int]:
    """Return how many of each cue's first lines only repeat the cue before, because the captions roll.

    Rolling is a property of the whole track. In any other track, a repeated line was said twice.
    """
    counts = [0, *(_overlap(*pair) for pair in pairwise(cues))][: len(cues)]
    scrolls = sum(
        0 < count < len(cue.lines) or (count > 0 and cue.end - cue.start <= MAX_FLASH)
        for cue, count in zip(cues, counts, strict=True)
    )
    is_rolling = scrolls >= max(2, sum(len(cue.lines) > 1 for cue in cues) / 2)
    return counts if is_rolling else [0] * len(cues)


def _overlap(before: Cue, cue: Cue) -> int:
    if cue.start > before.end + MAX_ROLLING_GAP:
        return 0
    most = min(len(before.lines), len(cue.lines), 4)  # captions roll up in at most four rows
    return next((count for count in range(most, 0, -1) if before.lines[-count:] == cue.lines[:count]), 0)


def _plain(text: str) -> str:
    return " ".join(ENTITY.sub(lambda entity: html.unescape(entity[0]), TAG.sub("", text)).split())
