"""Opens a container safely, and reads a video's exact frame times without decoding any frame."""

from array import array
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from pipeline.media import file_types
from pipeline.media.recordings import JOINABLE_FORMATS, JumpDetector, Recording, repaired_at_joins
from pipeline.media.source import MAX_SECONDS, TIME_DECIMALS, NoPictureError, too_long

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
SOUND_MIME_BY_FORMAT = {
    "mp3": "audio/mpeg",
    "wav": "audio/wav",
    "flac": "audio/flac",
    "aac": "audio/aac",
    "aiff": "audio/aiff",
    "amr": "audio/amr",
    "caf": "audio/x-caf",
}
OPTIONS = {
    "format_whitelist": ",".join([*MIME_BY_FORMAT, *SOUND_MIME_BY_FORMAT]),
    "merge_pmt_versions": "1",  # joined MPEG-TS recordings may number their streams differently
}
MIN_SOUND_OVERHANG_SECONDS = 1  # sound that outlasts the frames by less than this is an encoder's padding
MATROSKA_SEGMENT = bytes.fromhex("18538067")


@dataclass(frozen=True)
class FrameTable:
    """A video's packet metadata. `times` and `sizes` have one entry per frame, in presentation order."""

    origin: int  # the first frame's timestamp, in the stream's time base
    start: float  # `origin` in seconds; subtract it from audio and subtitle timestamps
    times: np.ndarray  # seconds from the first frame
    sizes: np.ndarray  # packet sizes in bytes
    keyframes: np.ndarray  # indices into `times` and `sizes`
    duration: float  # until the last frame or the sound ends, whichever is later
    is_truncated: bool
    recordings: tuple[Recording, ...]  # empty unless the clock jumps
    key_positions: np.ndarray  # the byte at or before which each keyframe starts


def open_container(path: Path, name: str) -> InputContainer:
    try:
        return av.open(path, metadata_errors="ignore", options=OPTIONS)
    except av.FFmpegError as error:
        raise file_types.unopenable(path, name) from error


def open_video(path: Path, name: str) -> tuple[InputContainer, av.VideoStream]:
    container = open_container(path, name)
    if (stream := video_stream(container)) is None:
        container.close()
        raise NoPictureError(name, "it is sound alone, and has no picture")
    return container, stream


def video_stream(container: InputContainer) -> av.VideoStream | None:
    cover_art = av.stream.Disposition.attached_pic
    return next((stream for stream in container.streams.video if not stream.disposition & cover_art), None)


def format_of(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


def read_frame_table(path: Path, name: str) -> FrameTable:
    stat = path.stat()
    return _scan_packets(path, name, stat.st_size, stat.st_ctime_ns)


@lru_cache(maxsize=8)  # an upload is opened several times: to probe, to sample and to encode it
def _scan_packets(path: Path, name: str, size: int, ctime_ns: int) -> FrameTable:
    """Read every packet's timestamp, because the duration and frame count in headers are unreliable.

    `size` and `ctime_ns` are part of the cache key, so a modified file is scanned again.
    """
    container, stream = open_video(path, name)
    with container:
        tick, declared_seconds = float(stream.time_base or 0), (container.duration or 0) / av.time_base
        packets = _Packets()
        try:
            packets.read(container, stream, name)
            is_truncated = packets.ends_corrupt
        except av.FFmpegError:
            is_truncated = True
        if not packets.timestamps or not tick:
            raise file_types.damaged(path, name, "damaged or incomplete, and has no frames")
        is_truncated |= is_cut_short(path, stream)

    timestamps, recordings = packets.on_one_clock()
    order = np.argsort(timestamps, kind="stable")
    origin = int(timestamps[order[0]])
    times = ((timestamps[order] - origin) * tick).round(TIME_DECIMALS)
    last_duration = packets.durations[order[-1]] * tick or (
        np.median(np.diff(times)) if len(times) > 1 else 0.04
    )
    duration = float(times[-1] + last_duration)
    # A player holds the last frame until the sound ends. The header only hints that this is worth measuring.
    if not (recordings or is_truncated) and declared_seconds > duration + MIN_SOUND_OVERHANG_SECONDS:
        sound_seconds = _sound_end(path, name) - origin * tick
        duration = sound_seconds if sound_seconds > duration + MIN_SOUND_OVERHANG_SECONDS else duration
    if duration > MAX_SECONDS:
        raise too_long(name, "a video")
    keyframes = np.flatnonzero(np.asarray(packets.is_key)[order])
    return FrameTable(
        origin,
        origin * tick,
        times,
        np.asarray(packets.sizes)[order],
        keyframes,
        round(duration, TIME_DECIMALS),
        is_truncated,
        recordings,
        np.asarray(packets.positions)[order][keyframes],
    )


class _Packets:
    """Columns with one entry for each packet of a video stream, in file order."""

    def __init__(self) -> None:
        self.timestamps, self.durations, self.positions = array("q"), array("q"), array("q")
        self.sizes, self.is_key = array("i"), array("b")
        self.ends_corrupt = False
        self._jumps: list[int] = []  # the packets at which the clock jumps

    def read(self, container: InputContainer, stream: av.VideoStream, name: str) -> None:
        detector = JumpDetector() if format_of(container) in JOINABLE_FORMATS else None
        max_ticks, position, first = MAX_SECONDS / float(stream.time_base or 1), 0, 0
        packets = container.demux([stream, *(container.streams.audio[:1] if detector else ())])
        for packet in repaired_at_joins(packets) if detector else packets:
            if detector and packet.stream is not stream:
                detector.add_sound(packet)
                continue
            timestamp = packet.dts if packet.pts is None else packet.pts
            position = packet.pos or position
            if packet.size == 0 or timestamp is None or packet.is_discard:
                continue
            if detector and detector.is_jump(packet):
                self._jumps.append(first := len(self.timestamps))
            # The packet before a join is also flagged as corrupt, so only the last one's flag counts.
            self.ends_corrupt = packet.is_corrupt
            if packet.is_corrupt and not detector:
                continue
            self.timestamps.append(timestamp)
            self.durations.append(packet.duration or 0)
            self.positions.append(position)
            self.sizes.append(packet.size)
            self.is_key.append(packet.is_keyframe)
            if timestamp - self.timestamps[first] > max_ticks:
                raise too_long(name, "a video")

    def on_one_clock(self) -> tuple[np.ndarray, tuple[Recording, ...]]:
        """Return (the timestamps without their jumps, the recordings between the jumps)."""
        timestamps, recordings = np.array(self.timestamps), list[Recording]()
        for first, stop in pairwise([0, *self._jumps, len(timestamps)] if self._jumps else ()):
            own = timestamps[first:stop]
            start, end = int(own.min()), int((own + np.maximum(self.durations[first:stop], 1)).max())
            shift = recordings[-1].end + recordings[-1].shift - start if recordings else 0
            recordings.append(Recording(self.positions[first], start, end, shift))
            own += shift
        return timestamps, tuple(recordings)


def _sound_end(path: Path, name: str) -> float:
    """Return the time at which the last sound ends, on the container's clock."""
    end = 0.0
    with open_container(path, name) as container, suppress(av.FFmpegError):
        for packet in container.demux(container.streams.audio) if container.streams.audio else ():
            if packet.pts is not None:
                end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
    return end


def is_cut_short(path: Path, stream: av.stream.Stream) -> bool:
    """Detect truncation between two packets, which shows only in the index or in the declared file size."""
    size = path.stat().st_size
    return any(entry.pos >= size for entry in stream.index_entries) or _declared_size(path) > size


def _declared_size(path: Path) -> int:
    """Return the file size that an AVI, WAV or Matroska header declares, or 0 if there is none.

    These formats keep their index at the end, so a truncated file has no index to check.
    """
    with path.open("rb") as file:
        head = file.read(128)
    if head.startswith(b"RIFF"):
        size = int.from_bytes(head[4:8], "little")
        return 0 if size >= 2**31 - 2**16 else size  # a recorder that cannot seek writes a huge placeholder
    before, found, rest = head.partition(MATROSKA_SEGMENT)
    if not (head.startswith(b"\x1aE\xdf\xa3") and found and rest):
        return 0
    # This is an EBML variable-length integer: the position of the first set bit gives its length in bytes.
    # A value of all ones means that the file is still being written.
    length = 9 - rest[0].bit_length()
    size = int.from_bytes(rest[:length]) % 2 ** (7 * length)
    return 0 if size == 2 ** (7 * length) - 1 else len(before + found) + length + size
