"""Opens a video container safely, and reads its exact frame times without decoding any frame."""

from array import array
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from pipeline.media.source import MAX_SECONDS, TIME_DECIMALS, TOO_LONG, UnreadableError

# The allowed FFmpeg demuxers. Never add concat or hls, because a playlist can open other files.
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
    """A video's packet metadata. `times` and `sizes` have one entry per frame, in presentation order."""

    origin: int  # the first frame's timestamp, in the stream's time base
    start: float  # `origin` in seconds; subtract it from audio and subtitle timestamps
    times: np.ndarray  # seconds from the first frame
    sizes: np.ndarray  # packet sizes in bytes
    keyframes: np.ndarray  # indices into `times` and `sizes`
    duration: float
    is_truncated: bool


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
    return _scan_packets(path, name, stat.st_size, stat.st_ctime_ns)


@lru_cache(maxsize=8)  # an upload is opened several times: to probe, to sample and to encode it
def _scan_packets(path: Path, name: str, size: int, ctime_ns: int) -> FrameTable:
    """Read every packet's timestamp, because the duration and frame count in headers are unreliable.

    `size` and `ctime_ns` are part of the cache key, so a modified file is scanned again.
    """
    container, stream = open_video(path, name)
    timestamps, sizes, is_key = array("q"), array("i"), array("b")
    last = (-(2**63), 0)  # the latest timestamp, and that frame's duration
    is_truncated = False
    with container:
        tick = float(stream.time_base or 0)
        try:
            for packet in container.demux(stream):
                if packet.size == 0:
                    continue
                is_truncated = packet.is_corrupt  # only the last packet's flag counts
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is None or packet.is_discard or packet.is_corrupt:
                    continue
                timestamps.append(timestamp)
                sizes.append(packet.size)
                is_key.append(packet.is_keyframe)
                last = max(last, (timestamp, packet.duration or 0))
                if (timestamp - timestamps[0]) * tick > MAX_SECONDS:
                    raise UnreadableError(name, TOO_LONG)
        except av.FFmpegError:
            is_truncated = True
        if not timestamps or not tick:
            raise UnreadableError(name, "it has no frames")
        # Truncation between two packets can be detected only from the index or the declared file size.
        is_truncated |= (
            any(entry.pos >= size for entry in stream.index_entries) or _declared_size(path) > size
        )

    order = np.argsort(timestamps, kind="stable")
    origin = timestamps[order[0]]
    times = ((np.asarray(timestamps)[order] - origin) * tick).round(TIME_DECIMALS)
    last_duration = last[1] * tick or (np.median(np.diff(times)) if len(times) > 1 else 0.04)
    duration = round(float(times[-1] + last_duration), TIME_DECIMALS)
    keyframes = np.flatnonzero(np.asarray(is_key)[order])
    return FrameTable(
        origin, origin * tick, times, np.asarray(sizes)[order], keyframes, duration, is_truncated
    )


def _declared_size(path: Path) -> int:
    """Return the file size that an AVI or Matroska header declares, or 0 if there is none.

    These formats keep their index at the end, so a truncated file has no index to check.
    """
    with path.open("rb") as file:
        head = file.read(128)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size == 2**32 - 1 else size
    before, found, rest = head.partition(MATROSKA_SEGMENT)
    if not (head.startswith(b"\x1aE\xdf\xa3") and found and rest):
        return 0
    # This is an EBML variable-length integer: the position of the first set bit gives its length in bytes.
    # A value of all ones means that the file is still being written.
    length = 9 - rest[0].bit_length()
    size = int.from_bytes(rest[:length]) % 2 ** (7 * length)
    return 0 if size == 2 ** (7 * length) - 1 else len(before + found) + length + size
