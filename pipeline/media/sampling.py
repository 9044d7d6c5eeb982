"""Selects which frames of a video the model is shown."""

import numpy as np

from pipeline.media.scan import NOISE_THRESHOLD, Shots
from pipeline.media.source import MediaSource, on_screen
from pipeline.runtime.cores import cores

SIMILARITY_SCALE = 10.0  # the RMS distance at which the similarity of two shots falls to 1/e


def default_frame_cap() -> int:
    """Return a frame limit that scales with the CPU cores, because vision encoding dominates latency."""
    return min(max(8 * cores(), 16), 64)


def frame_count(duration: float, cap: int | None) -> int:
    """Return about one frame per second, up to the cap. A very short clip gets two, to show motion."""
    return min(max(round(duration), 2), cap or default_frame_cap())


def needs_scan(start: float, end: float, count: int) -> bool:
    """Return whether to scan for shots. Uniform sampling is enough if it gives one frame per second."""
    return 1 < count < round(end - start)


def choose_times(
    source: MediaSource, start: float, end: float, count: int, shots: Shots | None
) -> list[float]:
    """Return up to `count` frame times that best represent `shots`, or evenly spaced ones without shots."""
    times = (
        _representative_times(shots, start, end, count) if shots else _segment_midpoints(start, end, count)
    )
    return sorted({on_screen(source, time) for time in times})


def _segment_midpoints(start: float, end: float, count: int) -> list[float]:
    return [start + (segment + 0.5) * (end - start) / count for segment in range(count)]


def _representative_times(shots: Shots, start: float, end: float, count: int) -> list[float]:
    """Greedily select the frames that minimize the weighted distance from every shot to a selected frame.

    The time range is also split into a few equal segments, and each gets at least one frame.
    """
    distances = shots.distances()
    # Similar shots together weigh the square root of their total duration, so that a brief, unusual shot
    # still counts in an hour of video.
    seconds = np.diff(shots.starts, append=end).clip(0.01)
    weights = (seconds / np.sqrt(np.exp(-distances / SIMILARITY_SCALE) @ seconds)).astype(np.float32)
    # A frame represents a shot less well if a different shot lies between them, as they are separate events.
    ahead = np.maximum.accumulate(np.triu(distances), axis=1)
    behind = np.maximum.accumulate(np.tril(distances)[:, ::-1], axis=1)[:, ::-1]
    losses = ((distances + ahead + behind).T) ** 2  # [frame, shot]

    midpoints = _segment_midpoints(start, end, max(count // 3, min(count, 4)))
    segment_of_shot = np.abs(shots.times[:, None] - midpoints).argmin(1)
    uncovered = set(range(len(midpoints)))  # the segments that have no frame yet
    chosen: list[int] = []
    remaining = losses.max(0)  # each shot's loss under the frames chosen so far
    while len(chosen) < count:
        is_eligible = ~_duplicates_neighbour(distances, sorted(chosen))
        if len(chosen) + len(uncovered) == count:
            is_eligible &= np.isin(segment_of_shot, list(uncovered))
        if not is_eligible.any():
            break
        best = int(np.where(is_eligible, np.maximum(remaining - losses, 0) @ weights, -1).argmax())
        chosen.append(best)
        uncovered.discard(segment_of_shot[best])
        remaining = np.minimum(remaining, losses[best])
    return [*shots.times[chosen].tolist(), *(midpoints[segment] for segment in uncovered)]


def _duplicates_neighbour(distances: np.ndarray, chosen: list[int]) -> np.ndarray:
    """Return, for each shot, whether it looks the same as the nearest chosen shot on either side."""
    shots = np.arange(len(distances))
    if not chosen:
        return np.zeros(len(shots), bool)
    after = np.searchsorted(chosen, shots)
    neighbours = np.take(chosen, [after - 1, after], mode="clip")
    return np.asarray(distances[neighbours, shots].min(0) <= NOISE_THRESHOLD)
