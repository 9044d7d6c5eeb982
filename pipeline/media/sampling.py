"""Which frames of a video the model is shown."""

import os
from bisect import bisect_right
from collections.abc import Iterator

from pipeline.media.source import Frame, Source


def default_frame_cap() -> int:
    """Encoding is what people wait for, and it scales with the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(8 * cores, 16), 64)


def frame_count(duration: float, cap: int | None) -> int:
    """About one a second. Even the shortest clip gets two, or nothing in it would move."""
    return min(max(round(duration), 2), cap or default_frame_cap())


def sample_frames(source: Source, count: int) -> Iterator[Frame]:
    """The frame on screen in the middle of each of `count` equal parts, without repeats."""
    middles = ((part + 0.5) * (source.info.duration or 0) / count for part in range(count))
    previous = None
    for time in sorted({source.times[bisect_right(source.times, middle) - 1] for middle in middles}):
        frame = source.read(time)
        if previous is None or frame.time > previous:
            previous = frame.time
            yield frame
