"""Parses the times that people and models write in text, and works out which video they refer to."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from pipeline.conversation import Upload

# 1:23, 01:02:03 or 83:45.5, but not a ratio such as 16:9 or a time of day such as 3:30 pm.
CLOCK = r"(?<![\w:.])(?:\d{1,2}:[0-5]\d|\d{1,4}):[0-5]\d(?:\.\d+)?(?!:?\d|\s?[ap]\.?m\b)"
_NUMBER = r"\d{1,6}(?:\.\d+)?"
_UNIT = r"(?:hours?|hrs?|h|minutes?|mins?|seconds?|secs?|s|m(?=\s?\d+\s?s))(?![a-z])"
_AMOUNT = rf"(?<![\w:.])(?:{_NUMBER}[\s-]?{_UNIT}\s?){{1,3}}"
_TIME = rf"(?:{CLOCK}|{_AMOUNT}|(?:minute|second) {_NUMBER})"
_FROM = rf"(?:{_TIME}|(?<![\w:.]){_NUMBER})"  # "from 10 to 20 seconds"

PATTERN = re.compile(
    "|".join(
        [
            rf"\bbetween (?P<between>{_FROM})\s*and (?P<and>{_TIME})",
            rf"(?P<from>{_FROM})\s*(?:to|until|till|through|[-\u2013\u2014])\s*(?P<to>{_TIME})",
            rf"\b(?P<end>first|last|final) (?P<length>{_AMOUNT}|minute\b)",
            rf"\b(?:at|around|near|after) (?:about |around |the )?(?P<at>{_TIME})",
            rf"(?P<clock>{CLOCK})",
        ]
    ),
    re.IGNORECASE,
)


def seconds(text: str, unit: str = "s") -> float:
    """Parse one time, such as "1:23" or "2 min 5 s", into seconds. A bare number is taken in `unit`."""
    if ":" in text:
        return sum(float(part) * 60**power for power, part in enumerate(reversed(text.split(":"))))
    numbers = re.findall(_NUMBER, text) or ["1"]
    units = re.findall(r"(?<![a-z])[hms]", text.lower()) or [unit]
    return sum(float(n) * {"h": 3600, "m": 60, "s": 1}[u] for n, u in zip(numbers, units, strict=False))


def parse_time_ranges(question: str, duration: float) -> list[tuple[float, float]]:
    """Return each (start, end) range that the question names. For a single time, start equals end."""
    spans = []
    for match in PATTERN.finditer(" ".join(question.split())):
        if match["end"]:
            length = min(seconds(match["length"]), duration)
            spans.append((0.0, length) if match["end"].lower() == "first" else (duration - length, duration))
        elif end_text := match["and"] or match["to"]:
            unit = (re.findall(r"(?<![a-z])[hms]", end_text.lower()) or ["s"])[0]
            start, end = sorted([seconds(match["between"] or match["from"], unit), seconds(end_text)])
            spans.append((start, end))
        else:
            spans.append((time := seconds(match["at"] or match["clock"]), time))
    return list(dict.fromkeys(spans))


def referenced_videos(text: str, messages: Sequence[Sequence[Upload]]) -> list[Upload]:
    """Return the video that `text` names last, or else the videos of the latest message that has any."""
    if named := video_named(text, messages):
        return [named]
    groups = ([upload for upload in uploads if upload.info.kind == "video"] for uploads in reversed(messages))
    return next(filter(None, groups), [])


def video_named(text: str, messages: Sequence[Sequence[Upload]]) -> Upload | None:
    videos = [upload for uploads in reversed(messages) for upload in uploads if upload.info.kind == "video"]
    last = max(videos, key=lambda video: _last_mention(video.name, text), default=None)
    return last if last and _last_mention(last.name, text) >= 0 else None


def without_file_name(text: str, upload: Upload, replacement: str) -> str:
    """Replace each mention of a file. An empty replacement also takes the "in" before it."""
    lead = "" if replacement else r"(?:\bin )?"
    return re.sub(lead + _name_pattern(upload.name), replacement, text, flags=re.IGNORECASE)


def _last_mention(name: str, text: str) -> int:
    """Return the offset in `text` at which the last mention of a file name ends, or -1."""
    return max((match.end() for match in re.finditer(_name_pattern(name), text, re.IGNORECASE)), default=-1)


def _name_pattern(name: str) -> str:
    """A mention may omit the extension, unless that leaves an ordinary word or number."""
    stem = PurePath(name).stem
    names = [name] if stem.isalpha() or stem.isdigit() else [name, stem]
    return rf"(?<![\w-])(?:{'|'.join(map(re.escape, names))})(?![\w-])"
