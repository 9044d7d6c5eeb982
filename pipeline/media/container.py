"""Opening a video safely, and finding its true frame times without decoding it."""

from array import array
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from pipeline.media.source import MAX_SECONDS, TIME_DECIMALS, TOO_LONG, UnreadableError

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
    **dict.fromkeys(["mxf", "dv", "rm", "ivf", "yuv4mpegpipe"], "application/octet-stream"),
}
MATROSKA_SEGMENT = bytes.fromhex("18538067")


@dataclass(frozen=True)
class FrameTable:
    """The arrays have an entry for each frame, in the order of display."""

    origin: int  # the first frame's timestamp, in the stream's time base
    start: float  # the same in seconds: what the sound and the subtitles are ahead by
    times: np.ndarray  # seconds from the first
    sizes: np.ndarray  # bytes
    keyframes: np.ndarray  # indices into the others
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


def read_frame_table(path: Path, name: str) -> FrameTable:
    stat = path.stat()
    return _scan(path, name, stat.st_size, stat.st_ctime_ns)


@lru_cache(maxsize=8)  # one upload is opened to probe, to sample and to encode it
def _scan(path: Path, name: str, size: int, changed: int) -> FrameTable:
    """Headers lie about duration and frame count, so read every packet's time instead."""
    container, stream = open_video(path, name)
    stamps, sizes, is_key = array("q"), array("i"), array("b")
    last = (-(2**63), 0)  # the latest timestamp, and that frame's duration
    cut_short = False
    with container:
        tick = float(stream.time_base or 0)
        try:
            for packet in container.demux(stream):
                if packet.size == 0:
                    continue
                cut_short = packet.is_corrupt  # counts only if it is the last one
                stamp = packet.dts if packet.pts is None else packet.pts
                if stamp is None or packet.is_discard or packet.is_corrupt:
                    continue
                stamps.append(stamp)
                sizes.append(packet.size)
                is_key.append(packet.is_keyframe)
                last = max(last, (stamp, packet.duration or 0))
                if (stamp - stamps[0]) * tick > MAX_SECONDS:
                    raise UnreadableError(name, TOO_LONG)
        except av.FFmpegError:
            cut_short = True
        if not stamps or not tick:
            raise UnreadableError(name, "it has no frames")
        # A cut that falls between two packets shows only in the index, or in the size that the file claims.
        cut_short |= any(entry.pos >= size for entry in stream.index_entries) or _claimed_size(path) > size

    order = np.argsort(stamps, kind="stable")
    origin = stamps[order[0]]
    times = ((np.asarray(stamps)[order] - origin) * tick).round(TIME_DECIMALS)
    last_frame = last[1] * tick or (np.median(np.diff(times)) if len(times) > 1 else 0.04)
    duration = round(float(times[-1] + last_frame), TIME_DECIMALS)
    keyframes = np.flatnonzero(np.asarray(is_key)[order])
    return FrameTable(origin, origin * tick, times, np.asarray(sizes)[order], keyframes, duration, cut_short)


def _claimed_size(path: Path) -> int:
    """Of an AVI or Matroska file, whose index is at the end and so is lost with it. 0 if it claims none."""
    with path.open("rb") as file:
        head = file.read(128)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 2**32 - 1 else size
    before, found, rest = head.partition(MATROSKA_SEGMENT)
    if not (head.startswith(b"\x1aE\xdf\xa3") and found and rest):
        return 0
    # The size's length in bytes is the place of its first set bit. All ones means "still being written".
    length = 9 - rest[0].bit_length()
    size = int.from_bytes(rest[:length]) % 2 ** (7 * length)
    return 0 if size == 2 ** (7 * length) - 1 else len(before + found) + length + size
