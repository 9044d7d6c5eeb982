"""Opening a video safely, and finding its true frame times without decoding it."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from pipeline.media.source import TIME_DECIMALS, UnreadableError

# FFmpeg's demuxers by name. Never concat or hls: a playlist would open some other file.
MIME_BY_FORMAT = {
    "mov": "video/mp4",
    "matroska": "video/webm",
    "avi": "video/x-msvideo",
    "mpegts": "video/mp2t",
    "mpeg": "video/mpeg",
    "flv": "video/x-flv",
    "ogg": "video/ogg",
    "asf": "video/x-ms-asf",
}


@dataclass(frozen=True)
class Timeline:
    origin: int  # the first frame's timestamp, in the stream's time base
    times: list[float]  # of every frame, in seconds from the first
    keyframes: list[float]
    duration: float
    cut_short: bool


def open_video(path: Path, name: str) -> tuple[InputContainer, av.VideoStream]:
    try:
        container = av.open(
            path, metadata_errors="ignore", options={"format_whitelist": ",".join(MIME_BY_FORMAT)}
        )
    except av.FFmpegError as error:
        cause = "it is not a video or an image in a known format, or it is incomplete"
        raise UnreadableError(name, cause) from error
    for stream in container.streams.video:
        if not stream.disposition & av.stream.Disposition.attached_pic:
            return container, stream
    container.close()
    raise UnreadableError(name, "it has no picture")


def read_timeline(path: Path, name: str) -> Timeline:
    stat = path.stat()
    return _scan(path, name, stat.st_size, stat.st_ctime_ns)


@lru_cache(maxsize=8)  # one upload is opened to probe, to sample and to encode it
def _scan(path: Path, name: str, size: int, changed: int) -> Timeline:
    """Headers lie about duration and frame count, so read every packet's time instead."""
    container, stream = open_video(path, name)
    packets: list[tuple[int, int, bool]] = []  # timestamp, duration, is a keyframe
    cut_short = False
    with container:
        try:
            for packet in container.demux(stream):
                if packet.size == 0:
                    continue
                cut_short = packet.is_corrupt  # counts only if it is the last one
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is not None and not packet.is_discard and not packet.is_corrupt:
                    packets.append((stamp, packet.duration or 0, packet.is_keyframe))
        except av.FFmpegError:
            cut_short = True
        if not packets or not stream.time_base:
            raise UnreadableError(name, "it has no frames")
        tick = float(stream.time_base)
        # A cut that falls between two packets shows only in the index.
        cut_short |= any(entry.pos >= size for entry in stream.index_entries)

    packets.sort()
    origin = packets[0][0]
    times = [round((stamp - origin) * tick, TIME_DECIMALS) for stamp, _, _ in packets]
    last_frame = packets[-1][1] * tick or (float(np.median(np.diff(times))) if len(times) > 1 else 0.04)
    keyframes = [time for time, (_, _, is_keyframe) in zip(times, packets, strict=True) if is_keyframe]
    return Timeline(origin, times, keyframes, round(times[-1] + last_frame, TIME_DECIMALS), cut_short)
