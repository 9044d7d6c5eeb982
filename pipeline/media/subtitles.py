"""Reads subtitles, from a separate file or from a track that is embedded in a video."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import av

from pipeline.conversation import MediaInfo, Passage
from pipeline.media import dialogue, file_types
from pipeline.media.container import open_container, video_stream
from pipeline.media.cues import Cue, as_passages, ass_lines, tagged_lines
from pipeline.media.frame_table import read_frame_table
from pipeline.media.source import UnreadableError
from pipeline.strings import clock_seconds, decode_text

MAX_BYTES = 10**7
SUBTITLES = MediaInfo("subtitles", 0, 0, None, "text/plain")
SUFFIXES = (".srt", ".vtt", ".ass", ".ssa", ".sbv")

# SRT, WebVTT and SBV differ little, and are split here. FFmpeg's readers drop every cue after a stray line in
# WebVTT, and a line in square brackets in SBV.
_STAMP = r"(?:\d{1,3}:)?\d{1,2}:\d{1,2}(?:[.,]\d{1,3})?"
_SBV_STAMP = r"\d{1,2}:\d\d:\d\d\.\d{1,3}"
TIMING = re.compile(
    rf"^[ \t]*(?:({_STAMP})[ \t]*-{{1,3}}>[ \t]*({_STAMP}).*|({_SBV_STAMP}),({_SBV_STAMP})[ \t]*)$",
    re.MULTILINE,
)
ASS_HEADING = re.compile(r"^\[(?:Script Info|Events)]", re.MULTILINE | re.IGNORECASE)


def are_subtitles(path: Path) -> bool:
    """Return whether a file starts like subtitles. It may still be too large, or hold no lines."""
    head = file_types.read_head(path)
    text = _text(head) if file_types.is_text(head) else ""
    return bool(text.startswith("WEBVTT") or TIMING.search(text) or ASS_HEADING.search(text))


def read_subtitles(path: Path, name: str) -> list[Passage]:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise file_types.too_large(name, "a subtitle file", size, MAX_BYTES)
    text = _text(path.read_bytes())
    if not (passages := as_passages(_ass_cues(text) if ASS_HEADING.search(text) else _timed_cues(text))):
        raise UnreadableError(name, "it is a subtitle file, but it has no lines of speech")
    return passages


def embedded_subtitles(path: Path, name: str) -> tuple[str, list[Passage]]:
    """Return (the title or language, the passages) of the track that is the dialogue, if there is one."""
    with open_container(path, name) as container:
        streams = [stream for stream in container.streams.subtitles if _may_be_dialogue(stream)]
        if not streams or not video_stream(container):
            return "", []
        table = read_frame_table(path, name)
        cues: dict[int, list[Cue]] = {stream.index: [] for stream in streams}
        with suppress(av.FFmpegError):
            for packet in container.demux(streams):
                cues[packet.stream.index] += _packet_cues(packet, table.start)
        tracks = [
            dialogue.Candidate(
                stream.metadata.get("title") or (stream.language or "").replace("und", ""),
                as_passages(cues[stream.index]),
                bool(stream.disposition & av.stream.Disposition.default),
            )
            for stream in streams
        ]
        best = dialogue.best_track(tracks, table.duration, has_sound=bool(container.streams.audio))
    return (best.label, best.passages) if best else ("", [])


def _may_be_dialogue(stream: Any) -> bool:
    flags = av.stream.Disposition
    # A forced track has only the lines that are in another language.
    is_other = stream.disposition & (flags.forced | flags.comment | flags.metadata)
    title = (
        stream.metadata.get("title") or stream.metadata.get("name") or stream.metadata.get("handler_name", "")
    )
    is_text = stream.codec_context and stream.codec_context.codec.text_sub
    return bool(is_text and not is_other and not dialogue.is_other_title(title))


def _text(data: bytes) -> str:
    return re.sub(r"\r*\n|\r", "\n", decode_text(data)).replace("\ufeff", "")


def _timed_cues(text: str) -> Iterator[Cue]:
    timings = list(TIMING.finditer(text))
    is_webvtt = text.startswith("WEBVTT")
    for timing, following in zip(timings, [*timings[1:], None], strict=False):
        body = text[timing.end() : following.start() if following else None]
        if is_webvtt:  # a blank line ends the cue; what follows is a note or the next cue's name
            body = body.partition("\n\n")[0]
        elif timing[1] and following:  # the last line of an SRT block is the next block's number
            body = re.sub(r"\n[ \t]*\d+[ \t]*\n\Z", "", body)
        start, end = (clock_seconds(stamp.replace(",", ".")) for stamp in timing.groups() if stamp)
        yield Cue(start, end, tagged_lines(body))


def _ass_cues(text: str) -> Iterator[Cue]:
    with suppress(av.FFmpegError), av.open(io.BytesIO(text.encode()), "r", format="ass") as container:
        for packet in container.demux():
            yield from _packet_cues(packet, 0)


def _packet_cues(packet: Any, origin: float) -> Iterator[Cue]:
    """Yield a packet's cue, if any. FFmpeg's decoders lose speakers and braces, so most are bypassed."""
    if not packet.size or packet.pts is None:
        return
    data = bytes(packet)
    match packet.stream.codec_context.codec.canonical_name:
        case "ass" | "ssa":
            lines = ass_lines(data.decode(errors="replace"))
        case "subrip" | "webvtt" | "text":
            lines = tagged_lines(data.decode(errors="replace"))
        case "mov_text":  # the text's length in two bytes, the text, and then its styles
            lines = tagged_lines(data[2 : 2 + int.from_bytes(data[:2])].decode(errors="replace"))
        case _:
            lines = ()
            with suppress(av.FFmpegError):
                events = packet.stream.decode2(packet) or ()
                lines = tuple(
                    line for event in events for line in ass_lines(event.ass.decode(errors="replace"))
                )
    start = float(packet.pts * packet.time_base) - origin
    yield Cue(max(start, 0), start + float((packet.duration or 0) * packet.time_base), lines)
