"""Decides whether subtitles are a video's dialogue, and puts them on the video's clock."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pipeline.conversation import Passage
from pipeline.strings import clock, pluralize

OTHER_TITLE = re.compile(
    r"(?<!non-)(?<!not )\b(?:forc[eé]\w*|signs?|songs?|commentary|telemetry)\b", re.IGNORECASE
)
FULL_TITLE = re.compile(r"\b(?:full|complete|dialog\w*)\b", re.IGNORECASE)
NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?")
MIN_READINGS = 4  # numbers in each cue of telemetry; a date and time have six
READING_UNIT = re.compile(r"\0 ?(?:km/?h|mph|m/s)\b", re.IGNORECASE)  # after a number, which is masked as \0
MAX_SIGN_WORDS = 4
MAX_SECONDS_PER_LINE = 120  # on average; dialogue has a line every few seconds
MIN_SPARSE_SECONDS = 600  # a shorter video may simply have little to say
MIN_SHARE_OF_FULLEST = 0.5
HOUR = 3600
LEADER_SECONDS = 120  # an editor's timeline may start this long before the hour


@dataclass(frozen=True)
class Candidate:
    """One of a video's subtitle tracks."""

    label: str
    passages: list[Passage]
    is_default: bool


def is_other_title(title: str) -> bool:
    """Return whether a track's title says that it is not the dialogue, as "Signs & Songs" does."""
    return bool(OTHER_TITLE.search(title)) and not FULL_TITLE.search(title)


def best_track(tracks: Sequence[Candidate], duration: float, has_sound: bool) -> Candidate | None:
    """Return the default track or else the first, among those that have most of the dialogue."""
    tracks = [track for track in tracks if track.passages and not are_readings(track.passages)]
    if has_sound:  # then the speech itself is the better source
        tracks = [track for track in tracks if not _are_signs(track.passages, duration)]
    fullest = max((len(track.passages) for track in tracks), default=0)
    full = [track for track in tracks if len(track.passages) > MIN_SHARE_OF_FULLEST * fullest]
    return min(full, key=lambda track: not track.is_default, default=None)


def are_readings(passages: Sequence[Passage]) -> bool:
    """Return whether most cues are one template filled with numbers, as a drone or a dashcam writes them."""
    ((template, count),) = Counter(NUMBER.sub("\0", passage.text) for passage in passages).most_common(1)
    is_filled = template.count("\0") >= MIN_READINGS or (count > 2 and bool(READING_UNIT.search(template)))
    return is_filled and count > len(passages) / 2


def _are_signs(passages: Sequence[Passage], duration: float) -> bool:
    """Return whether the lines are too few for dialogue, or are all short labels in capitals."""
    are_labels = all(
        passage.text.isupper() and len(passage.text.split()) <= MAX_SIGN_WORDS and passage.text[-1].isalnum()
        for passage in passages
    )
    return are_labels or duration > max(MAX_SECONDS_PER_LINE * len(passages), MIN_SPARSE_SECONDS)


def on_video_clock(
    passages: Sequence[Passage], duration: float, name: str
) -> tuple[list[Passage], list[str]]:
    """Return the passages that lie within the video, and notices of any shift and of what is left out.

    Editing programs start their timelines at a whole hour, usually 1:00:00 or 10:00:00.
    """

    def inside(shift: float) -> list[Passage]:
        return [
            replace(p, start=round(max(p.start - shift, 0), 2), end=round(min(p.end - shift, duration), 2))
            for p in passages
            if p.start - shift < duration and p.end >= shift
        ]

    hours = (passages[0].start + LEADER_SECONDS) // HOUR * HOUR
    shift = max((0, hours), key=lambda shift: len(inside(shift)))
    kept, notices = inside(shift), []
    if shift:
        notices.append(
            f"The clock of {name} starts at {clock(shift)}, so its times were shifted back by that much."
        )
    if outside := len(passages) - len(kept):
        notices.append(
            f"Left out of {name}: {outside:,} of {pluralize(len(passages), 'line')}, "
            f"whose times lie outside the recording, which is {clock(duration)} long."
        )
    return kept, notices
