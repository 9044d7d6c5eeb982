"""Which frames of a video the model is shown."""

import numpy as np

from pipeline.media.scan import SAME, Shots
from pipeline.media.source import MediaSource, on_screen
from pipeline.runtime.cores import cores

ALIKE = 10.0  # the difference over which pictures stop counting as the same view


def default_frame_cap() -> int:
    """Encoding is what people wait for, and it scales with the cores."""
    return min(max(8 * cores(), 16), 64)


def frame_count(duration: float, cap: int | None) -> int:
    """About one a second. Even the shortest clip gets two, or nothing in it would move."""
    return min(max(round(duration), 2), cap or default_frame_cap())


def needs_scan(start: float, end: float, count: int) -> bool:
    """Evenly spaced frames are enough where they miss no second."""
    return 1 < count < round(end - start)


def choose_times(
    source: MediaSource, start: float, end: float, count: int, shots: Shots | None
) -> list[float]:
    """Up to `count`: those that tell the most about `shots` or, without any, evenly spaced ones."""
    times = _telling(shots, start, end, count) if shots else _middles(start, end, count)
    return sorted({on_screen(source, time) for time in times})


def _middles(start: float, end: float, count: int) -> list[float]:
    return [start + (part + 0.5) * (end - start) / count for part in range(count)]


def _telling(shots: Shots, start: float, end: float, count: int) -> list[float]:
    """The frames that together come closest to every shot, with one at least in each of a few parts."""
    distances = shots.distances()
    # A view counts by the root of its time on screen, so that a few odd seconds are not lost in an hour.
    seconds = np.diff(shots.starts, append=end).clip(0.01)
    weights = (seconds / np.sqrt(np.exp(-distances / ALIKE) @ seconds)).astype(np.float32)
    # A frame stands less well for a shot if something else comes between them: that is another event.
    ahead = np.maximum.accumulate(np.triu(distances), axis=1)
    behind = np.maximum.accumulate(np.tril(distances)[:, ::-1], axis=1)[:, ::-1]
    losses = ((distances + ahead + behind).T) ** 2  # [frame, shot]

    middles = _middles(start, end, max(count // 3, min(count, 4)))
    parts = np.abs(shots.times[:, None] - middles).argmin(1)
    bare = set(range(len(middles)))  # the parts without a frame
    chosen: list[int] = []
    remaining = losses.max(0)  # for each shot, how poorly the chosen ones stand for it
    while len(chosen) < count:
        is_open = ~_repeats(distances, sorted(chosen))
        if len(chosen) + len(bare) == count:
            is_open &= np.isin(parts, list(bare))
        if not is_open.any():
            break
        best = int(np.where(is_open, np.maximum(remaining - losses, 0) @ weights, -1).argmax())
        chosen.append(best)
        bare.discard(parts[best])
        remaining = np.minimum(remaining, losses[best])
    return [*shots.times[chosen].tolist(), *(middles[part] for part in bare)]


def _repeats(distances: np.ndarray, chosen: list[int]) -> np.ndarray:
    """Whether each shot looks the same as the chosen one before it, or the one after."""
    shots = np.arange(len(distances))
    if not chosen:
        return np.zeros(len(shots), bool)
    after = np.searchsorted(chosen, shots)
    neighbours = np.take(chosen, [after - 1, after], mode="clip")
    return np.asarray(distances[neighbours, shots].min(0) <= SAME)
