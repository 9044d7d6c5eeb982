"""Decodes the sound tracks of a video or a sound file. A video's sound is aligned with its first frame."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from pipeline.conversation import MediaInfo
from pipeline.media import file_types
from pipeline.media.container import (
    MIME_BY_FORMAT,
    SOUND_MIME_BY_FORMAT,
    format_of,
    is_cut_short,
    open_container,
    video_stream,
)
from pipeline.media.frame_table import read_frame_table
from pipeline.media.recordings import on_one_clock
from pipeline.media.source import MAX_SECONDS, TIME_DECIMALS, UnreadableError, cut_short_notice, too_long
from pipeline.media.video import decodable_frames

DRIFT_SECONDS = 0.1  # beyond this, a gap in the timestamps is filled and an overlap is cut
MAX_TRACKS = 16
MIN_MISSING_SECONDS = 1  # of the length that the header declares, before a sound file counts as cut short


@dataclass(frozen=True)
class SoundTrack:
    path: Path
    name: str  # the file's, for error messages
    index: int  # among all the file's streams

    def read(self, rate: int, layout: str | None = None) -> Iterator[np.ndarray]:
        """Yield float32 chunks of [channels, samples]. By default, the channels are the first frame's."""
        with open_container(self.path, self.name) as container:
            table = read_frame_table(self.path, self.name) if video_stream(container) else None
            packets = container.demux(container.streams[self.index])
            origin, position, input_format = table.start if table else None, 0, None
            for frame in decodable_frames(on_one_clock(packets, table.recordings if table else ())):
                frame_format = (frame.format.name, frame.layout.name, frame.rate)
                if frame_format != input_format:  # the format can change mid-stream
                    input_format, layout = frame_format, layout or frame.layout.name
                    resampler = av.AudioResampler("flt", layout, rate)
                origin = frame.time if origin is None else origin
                start = position if frame.time is None else round((frame.time - origin) * rate)
                if start > (table.duration if table else MAX_SECONDS) * rate:
                    return
                if table and start < position - DRIFT_SECONDS * rate:
                    continue
                while start > position + DRIFT_SECONDS * rate:
                    gap = min(start - position, rate)
                    yield np.zeros((resampler.layout.nb_channels, gap), np.float32)
                    position += gap
                for chunk in resampler.resample(frame):
                    yield chunk.to_ndarray().reshape(chunk.samples, -1).T
                    position += chunk.samples


def sound_tracks(path: Path, name: str, info: MediaInfo) -> list[SoundTrack]:
    """Return a file's sound tracks, the default one first. A commentary counts only if it is alone."""
    if not has_container(info):
        return []
    flags = av.stream.Disposition
    with open_container(path, name) as container:
        streams = [stream for stream in container.streams.audio if stream.codec_context]
        main = [
            stream for stream in streams if not stream.disposition & (flags.comment | flags.visual_impaired)
        ]
        ordered = sorted(main or streams, key=lambda stream: not stream.disposition & flags.default)
        return [SoundTrack(path, name, stream.index) for stream in ordered[:MAX_TRACKS]]


def has_container(info: MediaInfo) -> bool:
    """Return whether FFmpeg reads the file. Otherwise it has no sound and no subtitle tracks."""
    return info.kind == "audio" or info.mime in MIME_BY_FORMAT.values()


def probe_sound(path: Path, name: str) -> MediaInfo:
    """Describe a file that has no picture. Its length comes from its packets, since headers estimate it."""
    with open_container(path, name) as container:
        if not container.streams.audio:
            raise file_types.damaged(path, name, "without picture or sound")
        stream, form = container.streams.audio[0], format_of(container)
        if not stream.codec_context:
            raise UnreadableError(
                name, "it is sound in a codec that is not supported; convert it to MP3 or WAV"
            )
        if next(decodable_frames(container.demux(stream)), None) is None:
            raise file_types.damaged(path, name)
    with open_container(path, name) as container:
        stream = container.streams.audio[0]
        duration = _summed_seconds(container.demux(stream), name)
        declared = (container.duration or 0) / av.time_base if _declares_length(container, path) else 0
        is_truncated = is_cut_short(path, stream) or declared > duration + MIN_MISSING_SECONDS
    mime = SOUND_MIME_BY_FORMAT.get(form) or MIME_BY_FORMAT[form].replace("video/", "audio/")
    notices = (cut_short_notice(name, duration),) if is_truncated else ()
    return MediaInfo("audio", 0, 0, round(duration, TIME_DECIMALS), mime, notices)


def _declares_length(container: InputContainer, path: Path) -> bool:
    """Return whether the header counts the samples. For a plain MP3, FFmpeg only guesses from the bitrate."""
    has_frame_count = re.search(rb"Xing\0\0\0|Info\0\0\0", file_types.read_head(path))
    return format_of(container) == "flac" or (format_of(container) == "mp3" and bool(has_frame_count))


def _summed_seconds(packets: Iterator[av.Packet], name: str) -> float:
    """Return the sound's length as `SoundTrack.read` plays it: a gap counts, and a restart follows on."""
    origin, seconds = math.nan, 0.0
    with suppress(av.FFmpegError):
        for packet in packets:
            if packet.pts is not None:
                time = float(packet.pts * packet.time_base)
                origin = time if math.isnan(origin) else origin
                seconds = max(seconds, time - origin)
            seconds += float((packet.duration or 0) * packet.time_base)
            if seconds > MAX_SECONDS:
                raise too_long(name, "sound")
    return seconds
