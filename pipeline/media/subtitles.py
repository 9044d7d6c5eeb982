"""Reads subtitles with FFmpeg, from a separate file or from a track embedded in a video."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av

from pipeline.conversation import MediaInfo, Passage
from pipeline.media.container import open_video, read_frame_table
from pipeline.media.source import UnreadableError

MAX_BYTES = 10**7
SUBTITLES = MediaInfo("subtitles", 0, 0, None, "text/plain")


def are_subtitles(path: Path, name: str) -> bool:
    with suppress(OSError, av.FFmpegError):
        return path.is_file() and path.stat().st_size <= MAX_BYTES and bool(read_subtitles(path, name))
    return False


def read_subtitles(path: Path, name: str) -> list[Passage]:
    options = {"format_whitelist": "srt,webvtt,ass"}
    with av.open(path, options=options) as container:
        try:
            b"".join(map(bytes, container.demux())).decode()  # FFmpeg has already converted any UTF-16
        except UnicodeDecodeError as error:
            cause = "its text is in an old encoding that cannot be told for sure; save it as UTF-8"
            raise UnreadableError(name, cause) from error
    with av.open(path, options=options) as container:
        return _passages(container, container.streams.subtitles[0], 0)


def embedded_subtitles(path: Path, name: str) -> list[Passage]:
    """Read the default text subtitle track, or else the first. Return an empty list if there is none."""
    container, _ = open_video(path, name)
    with container:
        flags = av.stream.Disposition
        # A forced track has only the lines that are in another language.
        tracks = [
            s for s in container.streams.subtitles if s.codec_context and not s.disposition & flags.forced
        ]
        tracks = [track for track in tracks if track.codec_context.codec.text_sub]
        if not tracks:
            return []
        track = min(tracks, key=lambda track: not track.disposition & flags.default)
        return _passages(container, track, read_frame_table(path, name).start)


def _passages(container: Any, track: Any, origin: float) -> list[Passage]:
    passages: list[Passage] = []
    last_line, last_end = "", 0.0
    for start, end, lines in _cues(container, track):
        # Automatic captions roll: each cue begins with the last line of the one before.
        is_rolling = lines[0] == last_line and start <= last_end + 0.1
        if new_lines := lines[1:] if is_rolling else lines:
            passages.append(
                Passage(round(max(start - origin, 0), 2), round(end - origin, 2), " ".join(new_lines))
            )
        last_line, last_end = lines[-1], end
    return passages


def _cues(container: Any, track: Any) -> Iterator[tuple[float, float, list[str]]]:
    with suppress(av.FFmpegError):
        for packet in container.demux(track):
            with suppress(av.FFmpegError):
                cue = track.decode2(packet) if packet.size and packet.pts is not None else None
                text = "\n".join(part.dialogue.decode(errors="replace") for part in cue or ())
                if lines := [" ".join(line.split()) for line in re.split(r"\n|\\N", text) if line.strip()]:
                    tick = float(track.time_base)
                    yield packet.pts * tick, (packet.pts + (packet.duration or 0)) * tick, lines
