"""Finds the speech in a file's sound with Silero VAD, on whichever track and channel has it."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pipeline.runtime import tasks

RATE = 16_000
WINDOW = 30 * RATE  # Whisper's input length, in samples
OVERLAP = RATE  # a window that ends in silence overlaps the next, in case a word begins at its very end
SILENCE = 1e-3
MIN_CORRELATION = 0.9  # a channel that is this much like the mix has nothing to add to it
PREFERENCE = 1.25  # how much more speech a later signal must have to replace the default track's mix

SampleRange = tuple[int, int]
Detect = Callable[[np.ndarray], list[SampleRange]]


@dataclass(frozen=True)
class Window:
    time: float  # of its first sample, in seconds
    samples: np.ndarray  # mono
    spans: list[SampleRange]  # where there is speech

    @property
    def end(self) -> float:
        return self.time + len(self.samples) / RATE

    @property
    def spoken_seconds(self) -> float:
        return _length(self.spans) / RATE


def speech_windows(tracks: Sequence[Iterable[np.ndarray]], start: float) -> Iterator[Window]:
    """Split the sound into windows, from `start` seconds on. A track is chunks of [channels, samples]."""
    detect, readers, position = _load_vad(), list(map(_TrackReader, tracks)), round(start * RATE)
    while True:
        sounds = [reader.read(position, WINDOW + 1) for reader in readers]
        if not (length := max(sound.shape[1] for sound in sounds)):
            return
        end = min(length, WINDOW)
        padded = [np.pad(sound, ((0, 0), (0, length - sound.shape[1])))[:, :end] for sound in sounds]
        samples, spans = _gather_speech([signal for sound in padded for signal in _signals(sound)], detect)
        if length > WINDOW:
            # Cut the window at a pause if there is one, so that no sentence is split.
            is_cut_off = spans and spans[-1][1] > WINDOW - OVERLAP
            if is_cut_off and spans[-1][0] > OVERLAP:
                end = spans.pop()[0]
            elif not is_cut_off:
                end = WINDOW - OVERLAP
        yield Window(position / RATE, samples[:end], spans)
        position += end


class _TrackReader:
    """Reads stretches of one track. Each must start no earlier than the one before."""

    def __init__(self, chunks: Iterable[np.ndarray]) -> None:
        self._chunks = iter(chunks)
        self._held: list[np.ndarray] = []
        self._end = 0  # the position just after the chunks that are held

    def read(self, start: int, length: int) -> np.ndarray:
        while self._end < start + length and (chunk := next(self._chunks, None)) is not None:
            self._end += chunk.shape[1]
            self._held += [chunk] if self._end > start else []
        if self._end <= start:
            return np.zeros((1, 0), np.float32)
        self._held = [np.concatenate(self._held, axis=1)[:, start - self._end :]]
        return self._held[0][:, :length]


def _signals(sound: np.ndarray) -> list[np.ndarray]:
    """Return a track's mono mix, and then each channel that differs from it and might be drowned in it."""
    energies = np.square(sound).sum(1)
    # A channel that is wired the other way round would cancel the rest.
    signs = np.where(sound @ sound[energies.argmax()] < 0, -1, 1).astype(np.float32)
    is_live = np.abs(sound).max(1) >= SILENCE
    mix = (signs * is_live) @ sound / np.float32(max(is_live.sum(), 1))
    is_distinct = np.abs(sound @ mix) < MIN_CORRELATION * np.sqrt(energies * np.square(mix).sum())
    return [mix, *sound[is_live & is_distinct]]


def _gather_speech(signals: Sequence[np.ndarray], detect: Detect) -> tuple[np.ndarray, list[SampleRange]]:
    """Return the signal with the most speech, with what the others say in its pauses spliced in."""
    heard = [(signal, detect(signal)) for signal in signals]
    samples, spans = heard[0]
    for signal, own_spans in heard[1:]:
        if _length(own_spans) > PREFERENCE * _length(spans):
            samples, spans = signal, own_spans
    samples, spans = samples.copy(), list(spans)
    for signal, own_spans in heard:
        for start, end in own_spans:
            if not any(start < other_end and other_start < end for other_start, other_end in spans):
                samples[start:end] = signal[start:end]
                spans.append((start, end))
    return samples, sorted(spans)


def _length(spans: Sequence[SampleRange]) -> int:
    return sum(end - start for start, end in spans)


def _load_vad() -> Detect:
    """Return a function that finds speech. It is stateful, so load one per recording."""
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # importing it sets one thread for the whole process
    with warnings.catch_warnings(action="ignore"):
        model = silero_vad.load_silero_vad()

    def detect(samples: np.ndarray) -> list[SampleRange]:
        if np.abs(samples).max() < SILENCE:
            return []
        timestamps = silero_vad.get_speech_timestamps(
            torch.from_numpy(samples),
            model,
            min_silence_duration_ms=300,
            speech_pad_ms=150,
            progress_tracking_callback=lambda percent: tasks.pause(),
        )
        return [(span["start"], span["end"]) for span in timestamps]

    return detect
