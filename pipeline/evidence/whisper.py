"""Transcribes audio with Whisper. A VAD runs first, because Whisper hallucinates on silence and music."""

import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from pipeline.conversation import Passage
from pipeline.runtime import tasks

RATE = 16_000
WINDOW = 30 * RATE  # Whisper's input length, in samples
OVERLAP = RATE  # a window that ends in silence overlaps the next, in case a word begins at its very end
MAX_TOKENS_PER_SECOND = 30  # enough for scripts that take a token per byte; it only cuts loops short
MARGIN = RATE // 2  # the audio that is kept before and after the speech
# These are the thresholds that Whisper's authors use to detect a failed transcription.
MIN_LOGPROB = -1.0
MAX_COMPRESSION_RATIO = 2.4

SampleRange = tuple[int, int]  # samples


def speech_windows(
    sound: Iterable[np.ndarray], start: float
) -> Iterator[tuple[float, np.ndarray, list[SampleRange]]]:
    """Split the audio into windows, from `start` seconds on.

    Yield each window's start time, its samples, and the ranges in it that contain speech, if any.
    """
    detect = _load_vad()
    buffer, position = np.zeros(0, np.float32), 0  # `buffer` begins at `position`
    skip, pieces = round(start * RATE), iter(sound)
    while True:
        gathered, length = [buffer], len(buffer)
        while length <= WINDOW + skip and (piece := next(pieces, None)) is not None:
            if (dropped := min(skip, len(piece))) > 0:
                piece, skip, position = piece[dropped:], skip - dropped, position + dropped
            gathered.append(piece)
            length += len(piece)
        buffer = np.concatenate(gathered)
        if not len(buffer):
            return
        spans, end = detect(buffer[:WINDOW]), min(len(buffer), WINDOW)
        if len(buffer) > WINDOW:
            # Cut the window at a pause if there is one, so that no sentence is split.
            is_cut_off = spans and spans[-1][1] > WINDOW - OVERLAP
            if is_cut_off and spans[-1][0] > OVERLAP:
                end = spans.pop()[0]
            elif not is_cut_off:
                end = WINDOW - OVERLAP
        yield position / RATE, buffer[:end], spans
        buffer, position = buffer[end:], position + end


def transcribe(
    processor: Any, model: Any, time: float, samples: np.ndarray, spans: list[SampleRange]
) -> list[Passage]:
    first, last = max(spans[0][0] - MARGIN, 0), min(spans[-1][1] + MARGIN, len(samples))
    spoken_seconds = sum(end - start for start, end in spans) / RATE
    tokens, mean_logprob = _generate(processor, model, samples[first:last], spoken_seconds)
    if mean_logprob < MIN_LOGPROB:
        return []
    segments = list(_segments(processor.tokenizer, tokens, (last - first) / RATE))
    texts = [text for _, _, text in segments]
    has_loop = is_looping(" ".join(texts))

    passages = []
    for start, end, text in segments:
        start, end = first + start * RATE, first + end * RATE
        spoken = [(max(a, start), min(b, end)) for a, b in spans if a < end and b > start]
        # A loop's last repetition is cut off, so it is only a prefix of the others.
        is_repeat = sum(other.startswith(text.rstrip(".,!?")) for other in texts) > 1
        if spoken and not (has_loop and (is_repeat or is_looping(text))):
            passages.append(
                Passage(round(time + spoken[0][0] / RATE, 2), round(time + spoken[-1][1] / RATE, 2), text)
            )
    return passages


def _generate(
    processor: Any, model: Any, samples: np.ndarray, spoken_seconds: float
) -> tuple[list[int], float]:
    """Return the generated tokens, and the mean log-probability of the text tokens among them."""
    features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    # Transcribe each window in its detected language. An English-only checkpoint has no `task` setting.
    task = {"task": "transcribe"} if getattr(model.generation_config, "is_multilingual", False) else {}
    with warnings.catch_warnings(action="ignore"):
        output = model.generate(
            encoder_outputs=model.get_encoder()(features),  # else language detection encodes it again
            return_timestamps=True,
            force_unique_generate_call=True,
            max_new_tokens=min(int(MAX_TOKENS_PER_SECOND * spoken_seconds) + 16, 440),
            return_dict_in_generate=True,
            output_scores=True,
            **task,
        )
    tokens = output.sequences[0, -len(output.scores) :].tolist()
    logprobs = [
        float(scores[0].log_softmax(0)[token])
        for token, scores in zip(tokens, output.scores, strict=True)
        if token < processor.tokenizer.eos_token_id
    ]
    return tokens, float(np.mean(logprobs or [0]))


def is_looping(text: str) -> bool:
    """Return whether the text repeats itself, as it does when Whisper gets stuck in a loop."""
    # Count characters, not bytes: any text with three bytes per character would exceed the ratio in bytes.
    is_redundant = len(text) > MAX_COMPRESSION_RATIO * len(zlib.compress(text.encode()))
    words = " ".join(re.findall(r"\w+", text.casefold())) + " "
    return is_redundant or bool(re.search(r"(\D{2,40}?)\1{4}", words))


def _segments(tokenizer: Any, tokens: list[int], seconds: float) -> Iterator[tuple[float, float, str]]:
    """Yield (start, end, text) for the text between timestamp tokens. The last may lack its end token."""
    parts = re.split(
        r"<\|(\d+\.\d+)\|>", tokenizer.decode(tokens, skip_special_tokens=True, decode_with_timestamps=True)
    )
    times = [0.0, *map(float, parts[1::2]), seconds]
    for index, text in enumerate(parts[::2]):
        if re.search(r"\w", text):
            yield times[index], times[index + 1], " ".join(text.split())


def _load_vad() -> Callable[[np.ndarray], list[SampleRange]]:
    """Return a function that finds speech with Silero VAD. It is stateful, so load one per recording."""
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # importing it sets one thread for the whole process
    with warnings.catch_warnings(action="ignore"):
        model = silero_vad.load_silero_vad()

    def detect(samples: np.ndarray) -> list[SampleRange]:
        if np.abs(samples).max() < 1e-3:  # digital silence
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
