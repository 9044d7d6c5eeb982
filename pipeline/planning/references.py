"""Works out which of a chat's videos or sound files a text refers to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from pipeline.conversation import Upload


def with_distinct_names(messages: Sequence[Sequence[Upload]]) -> list[list[Upload]]:
    """Number the different videos that share a name, as in "clip.mp4 (1)", so that a text can name each."""
    hashes: dict[str, dict[str, int]] = defaultdict(dict)
    for upload in _timed([upload for uploads in messages for upload in uploads]):
        numbers = hashes[upload.name.casefold()]
        numbers.setdefault(upload.sha256, len(numbers) + 1)

    def renamed(upload: Upload) -> Upload:
        numbers = hashes[upload.name.casefold()]
        is_shared = len(numbers) > 1 and upload.sha256 in numbers
        return replace(upload, name=f"{upload.name} ({numbers[upload.sha256]})") if is_shared else upload

    return [list(map(renamed, uploads)) for uploads in messages]


def referenced_videos(text: str, messages: Sequence[Sequence[Upload]]) -> list[Upload]:
    """Return the video that `text` names last, or else the videos of the latest message that has any."""
    if named := video_named(text, messages):
        return [named]
    return next(filter(None, map(_timed, reversed(with_distinct_names(messages)))), [])


def video_named(text: str, messages: Sequence[Sequence[Upload]]) -> Upload | None:
    """A name that several videos share means the latest of them, unless its number is given."""
    videos = [
        video
        for numbered, uploads in zip(with_distinct_names(messages)[::-1], messages[::-1], strict=True)
        for video in _timed([*numbered, *uploads])
    ]
    last = max(videos, key=lambda video: _last_mention(video.name, text), default=None)
    return last if last and _last_mention(last.name, text) >= 0 else None


def _timed(uploads: Sequence[Upload]) -> list[Upload]:
    return [upload for upload in uploads if upload.info.duration is not None]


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
    is_numbered = name.endswith(")")
    names = [name] if stem.isalpha() or stem.isdigit() or is_numbered else [name, stem]
    # Chinese and Japanese put no space around a name, so only an ASCII letter continues one.
    return rf"(?<!(?a:[\w-]))(?:{'|'.join(map(re.escape, names))})(?!(?a:[\w-]))"
