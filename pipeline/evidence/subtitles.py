"""Decides which video or sound file each subtitle file belongs to."""

import re
from collections.abc import Sequence
from enum import IntEnum
from pathlib import PurePath

from pipeline.conversation import Upload
from pipeline.errors import FrametalkError
from pipeline.media.dialogue import is_other_title


class NameMatch(IntEnum):
    NONE = 0
    PARTIAL = 1  # clip.forced.srt
    TAGGED = 2  # clip.en.srt
    EXACT = 3  # clip.srt, or clip.mp4.srt


def name_match(subtitles: str, video: str) -> NameMatch:
    """Return how closely the name of a subtitle file matches that of a video."""
    stem, video_stem = (PurePath(name).stem.casefold() for name in (subtitles, video))
    if stem in (video_stem, PurePath(video).name.casefold()):
        return NameMatch.EXACT
    # A tag starts with a letter, because talk.2.srt belongs to talk.2.mp4.
    if not (tags := re.fullmatch(rf"{re.escape(video_stem)}((?:\.[^\W\d][\w-]*){{1,3}})", stem)):
        return NameMatch.NONE
    return NameMatch.PARTIAL if is_other_title(tags[1]) else NameMatch.TAGGED


def pair_subtitles(messages: Sequence[Sequence[Upload]]) -> dict[str, Upload]:
    """Map video ids to their subtitle files. Of several, the closest name wins, and then the latest."""
    offers = sorted(_offers(messages), key=lambda offer: name_match(offer[1].name, offer[0].name))
    return {video.id: subtitles for video, subtitles in offers}


def unused_subtitles_notices(messages: Sequence[Sequence[Upload]]) -> list[str]:
    """Return a notice for each subtitle file in the last message that lost to another."""
    pairs = pair_subtitles(messages)
    return [
        f"{subtitles.name} is not used, because {video.name} has {pairs[video.id].name}. "
        "To use it instead, give it the video's name."
        for video, subtitles in _offers(messages)
        if subtitles in messages[-1] and subtitles.sha256 != pairs[video.id].sha256
    ]


def _offers(messages: Sequence[Sequence[Upload]]) -> list[tuple[Upload, Upload]]:
    """Return (video, subtitle file) for each: the video of the same name, or else the one sent last."""
    offers = []
    earlier: list[Upload] = []
    latest: list[Upload] = []
    for uploads in messages:
        latest = _timed(uploads) or latest
        for index, subtitles in enumerate(uploads):
            if subtitles.info.kind != "subtitles":
                continue
            # Of two videos with one name, it follows its own.
            nearest_first = [*_timed(uploads[:index])[::-1], *_timed(uploads[index:]), *earlier[::-1]]
            best = max(nearest_first, key=lambda video: name_match(subtitles.name, video.name), default=None)
            matches = [best] if best and name_match(subtitles.name, best.name) else latest
            if len(matches) != 1:
                advice = "give it the name of its video" if matches else "attach its video too"
                raise FrametalkError(f"Cannot tell which video {subtitles.name} is for; {advice}.")
            offers.append((matches[0], subtitles))
        earlier += _timed(uploads)
    return offers


def _timed(uploads: Sequence[Upload]) -> list[Upload]:
    return [upload for upload in uploads if upload.info.duration is not None]
