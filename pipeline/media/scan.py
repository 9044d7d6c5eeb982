"""Finds a video's shots in one pass. A shot is a stretch in which the picture stays the same.

Decoding work and memory are bounded. If the whole video does not fit the decoding budget, packet sizes
indicate where something happens, because a video encoder spends its bytes on what changes.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from pipeline.media.frame_table import FrameTable
from pipeline.media.source import MediaSource
from pipeline.media.video import VideoSource

SAMPLE_SECONDS = 0.5
MIN_SAMPLES, MAX_SAMPLES = 64, 14_400
MAX_SHOTS = 2048
THUMBNAIL_SIZE = (48, 32)  # frames are compared at this width and height
NOISE_THRESHOLD = 2.5  # out of 255: an RMS pixel difference up to this is only noise

# Decoding work is counted in pixels, not seconds, so that a file gives the same frames on every machine.
DECODE_BUDGET = 1.2e10  # the decoding budget of one scan: about 9,000 frames of 720p
WORK_PER_BYTE = 50
WORK_PER_SEEK = 4  # in frames, because the decoder's threads decode ahead
WORK_PER_STILL = 10  # in frames, because a JPEG or GIF frame decodes much more slowly than a video frame


@dataclass(frozen=True)
class Shots:
    """A video's shots in order. Each lasts until the next one starts.

    The field names are the keys of a cached safetensors file, so renaming a field breaks existing caches.
    """

    starts: np.ndarray
    times: np.ndarray  # the time of a frame in the middle of each shot
    glances: np.ndarray  # each shot's first thumbnail, flattened: [shots, height * width * 3], uint8

    def distances(self) -> np.ndarray:
        """Return the [shots, shots] matrix of RMS differences between thumbnails.

        Overall brightness is down-weighted, because cameras adjust their exposure.
        """
        values = self.glances - 0.75 * np.median(self.glances, 1, keepdims=True).astype(np.float32)
        values -= values.mean(0)
        products = values @ values.T / np.float32(values.shape[1])
        mean_squares = products.diagonal()
        return np.asarray(np.sqrt(np.maximum(mean_squares + mean_squares[:, None] - 2 * products, 0)))


def scan(source: MediaSource, start: float, end: float, advance: Callable[[float], None]) -> Shots:
    """Find the shots between `start` and `end`. `advance` gets the fraction done, and may raise to cancel."""

    def thumbnails() -> Iterator[tuple[float, np.ndarray]]:
        times = _sample_times(source, start, end).tolist()
        for index, time in enumerate(times):
            advance(index / len(times))
            yield thumbnail_at(source, time)

    return _group_into_shots(thumbnails())


def thumbnail_at(source: MediaSource, time: float) -> tuple[float, np.ndarray]:
    """Return (a frame's own time, its flattened thumbnail)."""
    frame = source.read(time, edge=4 * max(THUMBNAIL_SIZE))
    return frame.time, cv2.resize(
        np.asarray(frame.image), THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA
    ).ravel()


def _sample_times(source: MediaSource, start: float, end: float) -> np.ndarray:
    count = int(np.clip((end - start) / SAMPLE_SECONDS, MIN_SAMPLES, MAX_SAMPLES))
    pixels = source.info.width * source.info.height
    if not isinstance(source, VideoSource):
        count = int(np.clip(DECODE_BUDGET / (WORK_PER_STILL * pixels), MIN_SAMPLES, count))
    wanted = np.linspace(start, end, count, endpoint=False) + (end - start) / count / 2
    frames = np.unique(np.searchsorted(source.times, wanted, "right").clip(1) - 1)
    if isinstance(source, VideoSource):
        frames = _frames_within_budget(source.frame_table, frames, pixels)
        frames = frames[frames >= np.searchsorted(source.times, start, "right") - 1]
    return np.asarray(source.times[frames])


def _frames_within_budget(frame_table: FrameTable, frames: np.ndarray, pixels: int) -> np.ndarray:
    """Return the indices of the frames to sample within the decoding budget.

    Keyframes come first, because they are cheap to reach. The rest of the budget goes to those of `frames`
    that have the largest bitrate spikes.
    """
    keyframes = np.union1d([0], frame_table.keyframes)
    keys = keyframes[np.searchsorted(keyframes, frames, "right") - 1]  # each frame's preceding keyframe
    # work[i] is the cost of decoding all the frames before frame i.
    work = np.concatenate([[0], np.cumsum(frame_table.sizes * float(WORK_PER_BYTE) + pixels)])
    decoded_until: dict[int, int] = {}  # for each keyframe, the last frame to decode from it

    def cost(key: int, frame: int) -> float:
        if key in decoded_until:
            return float(max(work[frame + 1] - work[decoded_until[key] + 1], 0))
        return float(work[frame + 1] - work[key] + WORK_PER_SEEK * pixels)

    def take(key: int, frame: int) -> float:
        added_cost, decoded_until[key] = cost(key, frame), max(frame, decoded_until.get(key, frame))
        return added_cost

    unique_keys = np.unique(keys).tolist()
    stride = int(sum(cost(key, key) for key in unique_keys) // (DECODE_BUDGET / 2)) + 1
    budget_left = DECODE_BUDGET - sum(take(key, key) for key in unique_keys[::stride])
    # Sample long stretches that have no keyframe, even if that exceeds the budget.
    step = max(len(frames) // MIN_SAMPLES, 1)
    for index in range(step, len(frames), step):
        if keys[index] <= frames[index - step]:
            budget_left -= take(int(keys[index]), int(frames[index]))
    for index in np.argsort(-_bitrate_spikes(frame_table, frames), kind="stable"):
        if cost(key := int(keys[index]), frame := int(frames[index])) <= budget_left:
            budget_left -= take(key, frame)
    is_reached = frames <= np.array([decoded_until.get(key, -1) for key in keys.tolist()])
    return np.union1d(list(decoded_until), frames[is_reached])


def _bitrate_spikes(frame_table: FrameTable, frames: np.ndarray) -> np.ndarray:
    """Return the bytes encoded just before each frame, relative to the median of the surrounding samples."""
    sizes = frame_table.sizes.copy()
    sizes[frame_table.keyframes] = 0  # keyframes are large whether or not anything changed
    totals = np.cumsum(sizes)[frames]
    spent = totals - np.concatenate([totals[:1], totals[:1], totals])[: len(totals)]  # over two samples
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(spent, 30, "symmetric"), 61)
    return np.asarray(spent / (np.median(windows, axis=1) + 1))


def _group_into_shots(thumbnails: Iterable[tuple[float, np.ndarray]]) -> Shots:
    runs: list[list[float]] = []  # the times of each shot's sampled frames
    first_thumbnails: list[np.ndarray] = []
    differences: list[float] = []  # each shot's difference from the one before
    for time, thumbnail in thumbnails:
        difference = _difference(first_thumbnails[-1], thumbnail) if first_thumbnails else np.inf
        if difference <= NOISE_THRESHOLD:
            runs[-1].append(time)
            continue
        runs.append([time])
        first_thumbnails.append(thumbnail)
        differences.append(difference)
        if len(runs) > MAX_SHOTS:  # drop the shot that differs least from the one before it
            dropped = int(np.argmin(differences[:-1]))
            del runs[dropped], first_thumbnails[dropped], differences[dropped]
            differences[dropped] = _difference(first_thumbnails[dropped - 1], first_thumbnails[dropped])
    starts, times = np.array([(run[0], run[len(run) // 2]) for run in runs]).T.copy()
    return Shots(starts, times, np.array(first_thumbnails))


def _difference(a: np.ndarray, b: np.ndarray) -> float:
    return float(cv2.norm(a, b) / np.sqrt(a.size))
