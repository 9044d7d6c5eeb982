"""Decides which video each attached subtitle file belongs to."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from pipeline.conversation import Upload
from pipeline.errors import FrametalkError


def pair_subtitles(messages: Sequence[Sequence[Upload]]) -> dict[str, Upload]:
    """Map video ids to their subtitle files.

    A subtitle file belongs to the video with the same name, or else to the video that was sent last.
    """
    pairs: dict[str, Upload] = {}
    videos: list[Upload] = []
    latest: list[Upload] = []
    for uploads in messages:
        latest = [upload for upload in uploads if upload.info.kind == "video"] or latest
        videos += latest
        for subtitles in (upload for upload in uploads if upload.info.kind == "subtitles"):
            # clip.srt, or clip.en.srt
            names = {_stem(subtitles.name), re.sub(r"\.[\w-]+$", "", _stem(subtitles.name))}
            matches = [video for video in videos if _stem(video.name) in names][-1:] or latest
            if len(matches) != 1:
                advice = "give it the name of its video" if matches else "attach its video too"
                raise FrametalkError(f"Cannot tell which video {subtitles.name} is for; {advice}.")
            pairs[matches[0].id] = subtitles
    return pairs


def _stem(name: str) -> str:
    return PurePath(name).stem.casefold()
