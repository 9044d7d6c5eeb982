"""Groups a video's shots into longer stretches: sections that look alike, and scenes between hard cuts."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pipeline.media.scan import Shots, thumbnail_at
from pipeline.media.source import MediaSource

MIN_CUT = 10.0  # the median change per pixel, out of 255, at a hard cut
CUT_CONTRAST = 2.5  # how many times larger than the changes around it a cut must be
CUT_WINDOW_SECONDS = 2.0
MIN_SCENE_SECONDS = 1.0
BLACK = 20  # out of 255
MIN_LIT_SHARE = 0.1


def section_starts(shots: Shots, duration: float, count: int) -> list[int]:
    """Return the index of each section's first shot.

    Adjacent shots are merged by Ward's method, the cheapest merge first, until `count` sections remain.
    """
    first_shots = list(range(len(shots.starts)))
    means = list(shots.glances.astype(np.float32))
    seconds = np.diff(shots.starts, append=duration).clip(0.01).tolist()

    def loss(i: int) -> float:
        weight = seconds[i] * seconds[i + 1] / (seconds[i] + seconds[i + 1])
        return float(weight * np.square(means[i] - means[i + 1]).mean())

    losses = list(map(loss, range(len(first_shots) - 1)))
    while len(first_shots) > count:
        i = int(np.argmin(losses))
        means[i] = np.average(means[i : i + 2], 0, seconds[i : i + 2])
        seconds[i] += seconds[i + 1]
        del first_shots[i + 1], means[i + 1], seconds[i + 1], losses[i]
        for neighbour in {max(i - 1, 0), i} & set(range(len(losses))):
            losses[neighbour] = loss(neighbour)
    return first_shots


def scene_starts(shots: Shots, duration: float, limit: int) -> list[float]:
    """Return the times at which up to `limit` scenes start. With more cuts than that, the strongest win.

    A cut changes most of the pixels at once. Someone who walks into view changes only a few of them, and a
    camera that moves changes them all the time.
    """
    changes = np.array([_change(*pair) for pair in pairwise(shots.glances.astype(np.float32))])
    times = shots.starts[1:]
    starts = [0.0]
    for index in np.argsort(-changes):
        if changes[index] < MIN_CUT or len(starts) == limit:
            break
        offsets = times - times[index]
        sides = [changes[(side * offsets > 0) & (side * offsets <= CUT_WINDOW_SECONDS)] for side in (-1, 1)]
        usual = min(np.median(side) if len(side) > 1 else 0.0 for side in sides)
        is_apart = all(abs(times[index] - other) >= MIN_SCENE_SECONDS for other in (*starts, duration))
        if is_apart and changes[index] >= CUT_CONTRAST * usual:
            starts.append(float(times[index]))
    return sorted(starts)


def printable_starts(source: MediaSource, shots: Shots, starts: Sequence[float]) -> list[float]:
    """Round the starts of consecutive sections to times at which a player shows each of them.

    That is a whole second, unless the section is too short to hold one. A start is only the first sample
    after the cut, so the second before it may already be past the cut.
    """
    rounded = []
    for start in starts:
        shot, second = int(np.searchsorted(shots.starts, start)), math.floor(start)
        if shot and second < start:
            distances = np.abs(
                shots.glances[shot - 1 : shot + 1] - thumbnail_at(source, second)[1].astype(int)
            )
            is_past_cut = second >= shots.starts[shot - 1] and distances[1].sum() < distances[0].sum()
            second = second if is_past_cut else second + 1
        rounded.append(second)
    limits = [*map(min, rounded[1:], starts[1:]), source.info.duration or 0]
    return [
        float(second) if second < limit else math.ceil(start * 10) / 10
        for second, limit, start in zip(rounded, limits, starts, strict=True)
    ]


def _change(before: np.ndarray, after: np.ndarray) -> float:
    """Return the median change per pixel, less most of any change in exposure.

    Black bars and black backgrounds stay the same across a cut, so they are left out.
    """
    is_lit = np.maximum(before, after) > BLACK
    difference = (after - before)[is_lit] if is_lit.mean() >= MIN_LIT_SHARE else after - before
    exposure = 0.75 * np.median(after - before)
    return float(np.median(np.abs(difference - exposure)))
