"""Puts joined recordings on one clock.

MPEG-TS and VOB files can be concatenated byte for byte, and a broadcast's clock can jump. The timestamps then
restart or leap in the middle of the file. As ffmpeg does, this plays the recordings one after the other.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import av

JOINABLE_FORMATS = ("mpegts", "mpeg")
MAX_GAP_SECONDS = 10  # ffmpeg's threshold: a longer gap in the timestamps is a jump, not a pause
MAX_REWIND_SECONDS = 0.1
MAX_SOUND_OVERHANG_SECONDS = 1


@dataclass(frozen=True)
class Recording:
    """A stretch of the file with a steady clock. Timestamps are in the 90 kHz base that all streams share."""

    position: int  # the byte at which its first video packet starts
    start: int  # its first frame's own timestamp
    end: int
    shift: int  # added to its timestamps, to follow on from the recording before


class JumpDetector:
    """Follows the packets of all streams in file order, and tells at which frames the clock jumps."""

    def __init__(self) -> None:
        self._expected: float | None = None  # the next frame's decoding time, in seconds
        self._sound_seconds = 0.0  # since the last frame; a gap that sound fills is a still picture

    def add_sound(self, packet: av.Packet) -> None:
        self._sound_seconds += float((packet.duration or 0) * packet.time_base)

    def is_jump(self, packet: av.Packet) -> bool:
        if packet.dts is None:
            return False
        time = float(packet.dts * packet.time_base)
        duration = float((packet.duration or 0) * packet.time_base)
        gap = 0 if self._expected is None else time - self._expected
        is_jump = gap + duration < -MAX_REWIND_SECONDS or gap - self._sound_seconds > MAX_GAP_SECONDS
        self._expected, self._sound_seconds = time + duration, 0.0
        return is_jump


def repaired_at_joins(packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
    """Undo two things that FFmpeg's demuxers do to the last frame before a join."""
    positions: dict[int, int] = {}  # the latest of each stream
    for packet in packets:
        if packet.pos is not None:
            if packet.pos < positions.get(packet.stream.index, 0):
                continue  # if the next recording numbers its streams differently, it comes at the file's end
            positions[packet.stream.index] = packet.pos
        if packet.pts and packet.dts and (packet.pts - packet.dts) * packet.time_base > MAX_GAP_SECONDS:
            packet.pts = packet.dts + (packet.duration or 0)  # it was guessed from the next recording's clock
        yield packet


def on_one_clock(packets: Iterable[av.Packet], recordings: Sequence[Recording]) -> Iterator[av.Packet]:
    """Shift each packet's timestamps by those of its recording. Without recordings, nothing changes."""
    if not recordings:
        yield from packets
        return
    positions, recording = [recording.position for recording in recordings], recordings[0]
    for packet in repaired_at_joins(packets):
        if packet.pos is not None:  # it is unknown for all but the first frame of a PES packet
            recording = recordings[max(bisect_right(positions, packet.pos) - 1, 0)]
        if packet.pts is not None:
            overhang = max(recording.start - packet.pts, packet.pts - recording.end) * packet.time_base
            if overhang > MAX_SOUND_OVERHANG_SECONDS:
                continue  # it lies at a join, and has the other recording's clock
            packet.pts += recording.shift
        if packet.dts is not None:
            packet.dts += recording.shift
        yield packet
