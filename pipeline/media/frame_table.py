"""Reads a video's exact frame times from its packets, without decoding any frame."""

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
from pipeline.media.container import format_of, is_cut_short, open_container, open_video
from pipeline.media.recordings import JOINABLE_FORMATS, JumpDetector, Recording, repaired_at_joins
from pipeline.media.source import MAX_SECONDS, TIME_DECIMALS, too_long

MIN_SOUND_OVERHANG_SECONDS = 1  # sound that outlasts the frames by less than this is an encoder's padding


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
