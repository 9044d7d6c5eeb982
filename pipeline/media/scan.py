"""One pass over a video that finds its shots: the stretches in which the picture stays the same.

Its work and its memory are bounded. Where the whole video cannot be decoded within that, the packets'
sizes say where something happens: an encoder spends its bytes on what changes.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from pipeline.media.container import FrameTable
from pipeline.media.source import MediaSource
from pipeline.media.video import VideoSource

SAMPLE_SECONDS = 0.5
MIN_SAMPLES, MAX_SAMPLES = 64, 14_400
MAX_SHOTS = 2048
GLANCE = (48, 32)  # the size at which pictures are compared
SAME = 2.5  # a root mean square difference, of 255, that is only noise

# Decoding work is counted in pixels, not seconds, so that a file gives the same frames on every machine.
WORK = 1.2e10  # about 9,000 frames of 720p
WORK_PER_BYTE = 50
WORK_PER_SEEK = 4  # in frames: the decoder's threads run ahead
WORK_PER_STILL = 10  # likewise: a JPEG or a GIF's frame is much slower than a video's


@dataclass(frozen=True)
class Shots:
    """In order. Each lasts until the next one starts."""

    starts: np.ndarray
    times: np.ndarray  # of a frame in the middle
    glances: np.ndarray  # [shots, numbers], uint8

    def distances(self) -> np.ndarray:
        """[shots, shots]: root mean square differences. Exposure, which cameras adjust, counts less."""
        values = self.glances - 0.75 * np.median(self.glances, 1, keepdims=True).astype(np.float32)
        values -= values.mean(0)
        products = values @ values.T / np.float32(values.shape[1])
        own = products.diagonal()
        return np.asarray(np.sqrt(np.maximum(own + own[:, None] - 2 * products, 0)))


def scan(source: MediaSource, start: float, end: float, advance: Callable[[float], None]) -> Shots:
    """`advance` is told the share that is done, and may raise to end the scan."""

    def glances() -> Iterator[tuple[float, np.ndarray]]:
        times = _looks(source, start, end).tolist()
        for index, time in enumerate(times):
            advance(index / len(times))
            frame = source.read(time, edge=4 * max(GLANCE))
            yield (
                frame.time,
                cv2.resize(np.asarray(frame.image), GLANCE, interpolation=cv2.INTER_AREA).ravel(),
            )

    return _group(glances())


def _looks(source: MediaSource, start: float, end: float) -> np.ndarray:
    count = int(np.clip((end - start) / SAMPLE_SECONDS, MIN_SAMPLES, MAX_SAMPLES))
    pixels = source.info.width * source.info.height
    if not isinstance(source, VideoSource):
        count = int(np.clip(WORK / (WORK_PER_STILL * pixels), MIN_SAMPLES, count))
    wanted = np.linspace(start, end, count, endpoint=False) + (end - start) / count / 2
    frames = np.unique(np.searchsorted(source.times, wanted, "right").clip(1) - 1)
    if isinstance(source, VideoSource):
        frames = _affordable(source.frame_table, frames, pixels)
        frames = frames[frames >= np.searchsorted(source.times, start, "right") - 1]
    return np.asarray(source.times[frames])


def _affordable(frame_table: FrameTable, frames: np.ndarray, pixels: int) -> np.ndarray:
    """Keyframes first, which are quick to reach, and then the most eventful of `frames`."""
    keyframes = np.union1d([0], frame_table.keyframes)
    keys = keyframes[np.searchsorted(keyframes, frames, "right") - 1]  # where decoding each must begin
    work = np.concatenate(
        [[0], np.cumsum(frame_table.sizes * float(WORK_PER_BYTE) + pixels)]
    )  # before each frame
    reach: dict[int, int] = {}  # by keyframe, the last frame decoded from it

    def cost(key: int, frame: int) -> float:
        if key in reach:
            return float(max(work[frame + 1] - work[reach[key] + 1], 0))
        return float(work[frame + 1] - work[key] + WORK_PER_SEEK * pixels)

    def take(key: int, frame: int) -> float:
        price, reach[key] = cost(key, frame), max(frame, reach.get(key, frame))
        return price

    own_keys = np.unique(keys).tolist()
    stride = int(sum(cost(key, key) for key in own_keys) // (WORK / 2)) + 1
    left = WORK - sum(take(key, key) for key in own_keys[::stride])
    # Whatever it costs, no long stretch goes unseen for lack of keyframes.
    step = max(len(frames) // MIN_SAMPLES, 1)
    for index in range(step, len(frames), step):
        if keys[index] <= frames[index - step]:
            left -= take(int(keys[index]), int(frames[index]))
    for index in np.argsort(-_surprise(frame_table, frames), kind="stable"):
        if cost(key := int(keys[index]), frame := int(frames[index])) <= left:
            left -= take(key, frame)
    is_reached = frames <= np.array([reach.get(key, -1) for key in keys.tolist()])
    return np.union1d(list(reach), frames[is_reached])


def _surprise(frame_table: FrameTable, frames: np.ndarray) -> np.ndarray:
    """The bytes spent just before each frame, against what is usual around it."""
    sizes = frame_table.sizes.copy()
    sizes[frame_table.keyframes] = 0  # large whether anything changed or not
    totals = np.cumsum(sizes)[frames]
    spent = totals - np.concatenate([totals[:1], totals[:1], totals])[: len(totals)]  # over two looks
    around = np.lib.stride_tricks.sliding_window_view(np.pad(spent, 30, "symmetric"), 61)
    return np.asarray(spent / (np.median(around, axis=1) + 1))


def _group(glances: Iterable[tuple[float, np.ndarray]]) -> Shots:
    runs: list[list[float]] = []  # the times of each shot's looks
    firsts: list[np.ndarray] = []
    steps: list[float] = []  # each shot's difference from the one before
    for time, glance in glances:
        step = _difference(firsts[-1], glance) if firsts else np.inf
        if step <= SAME:
            runs[-1].append(time)
            continue
        runs.append([time])
        firsts.append(glance)
        steps.append(step)
        if len(runs) > MAX_SHOTS:  # the least new one goes
            least = int(np.argmin(steps[:-1]))
            del runs[least], firsts[least], steps[least]
            steps[least] = _difference(firsts[least - 1], firsts[least])
    starts, times = np.array([(run[0], run[len(run) // 2]) for run in runs]).T.copy()
    return Shots(starts, times, np.array(firsts))


def _difference(a: np.ndarray, b: np.ndarray) -> float:
    return float(cv2.norm(a, b) / np.sqrt(a.size))
