"""Sound to timed text. Whisper invents words for silence and music, so a voice detector goes first."""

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
WINDOW = 30 * RATE  # all that Whisper hears at once
OVERLAP = RATE  # of a window without speech, in case a word begins at its very end
MAX_TOKENS_PER_SECOND = 30  # enough for scripts that take a token a byte; it only ends a loop sooner
MARGIN = RATE // 2  # heard before and after the speech
# Whisper's authors' own thresholds for a failed transcription.
MIN_LOGPROB = -1.0
LOOPING_COMPRESSION = 2.4

SampleRange = tuple[int, int]  # samples


def speech_windows(
    sound: Iterable[np.ndarray], start: float
) -> Iterator[tuple[float, np.ndarray, list[SampleRange]]]:
    """From `start` on: each window's time, its samples, and the speech in them, which may be none."""
    detect = _detector()
    held, position = np.zeros(0, np.float32), 0  # `held` begins at `position`
    skip, pieces = round(start * RATE), iter(sound)
    while True:
        gathered, length = [held], len(held)
        while length <= WINDOW + skip and (piece := next(pieces, None)) is not None:
            if (dropped := min(skip, len(piece))) > 0:
                piece, skip, position = piece[dropped:], skip - dropped, position + dropped
            gathered.append(piece)
            length += len(piece)
        held = np.concatenate(gathered)
        if not len(held):
            return
        spans, end = detect(held[:WINDOW]), min(len(held), WINDOW)
        if len(held) > WINDOW:
            # Never inside a sentence, if the speech has a pause to cut at.
            is_cut_off = spans and spans[-1][1] > WINDOW - OVERLAP
            if is_cut_off and spans[-1][0] > OVERLAP:
                end = spans.pop()[0]
            elif not is_cut_off:
                end = WINDOW - OVERLAP
        yield position / RATE, held[:end], spans
        held, position = held[end:], position + end


def transcribe(
    processor: Any, model: Any, time: float, samples: np.ndarray, spans: list[SampleRange]
) -> list[Passage]:
    first, last = max(spans[0][0] - MARGIN, 0), min(spans[-1][1] + MARGIN, len(samples))
    spoken_seconds = sum(end - start for start, end in spans) / RATE
    tokens, confidence = _generate(processor, model, samples[first:last], spoken_seconds)
    if confidence < MIN_LOGPROB:
        return []
    segments = list(_segments(processor.tokenizer, tokens, (last - first) / RATE))
    texts = [text for _, _, text in segments]
    has_loop = is_looping(" ".join(texts))

    passages = []
    for start, end, text in segments:
        start, end = first + start * RATE, first + end * RATE
        spoken = [(max(a, start), min(b, end)) for a, b in spans if a < end and b > start]
        # A loop's last round is cut off, so it is only the beginning of the others.
        is_repeat = sum(other.startswith(text.rstrip(".,!?")) for other in texts) > 1
        if spoken and not (has_loop and (is_repeat or is_looping(text))):
            passages.append(
                Passage(round(time + spoken[0][0] / RATE, 2), round(time + spoken[-1][1] / RATE, 2), text)
            )
    return passages


def _generate(
    processor: Any, model: Any, samples: np.ndarray, spoken_seconds: float
) -> tuple[list[int], float]:
    """The tokens, and the mean log-probability of those that are text."""
    features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
    # The language is detected for each window, and kept. An English-only checkpoint has no such setting.
    task = {"task": "transcribe"} if getattr(model.generation_config, "is_multilingual", False) else {}
    with warnings.catch_warnings(action="ignore"):
        output = model.generate(
            encoder_outputs=model.get_encoder()(features),  # or detecting the language would encode it too
            return_timestamps=True,
            force_unique_generate_call=True,
            max_new_tokens=min(int(MAX_TOKENS_PER_SECOND * spoken_seconds) + 16, 440),
            return_dict_in_generate=True,
            output_scores=True,
            **task,
        )
    tokens = output.sequences[0, -len(output.scores) :].tolist()
    chances = [
        float(scores[0].log_softmax(0)[token])
        for token, scores in zip(tokens, output.scores, strict=True)
        if token < processor.tokenizer.eos_token_id
    ]
    return tokens, float(np.mean(chances or [0]))


def is_looping(text: str) -> bool:
    # By characters, not bytes: any text in a script of three bytes a character compresses that well.
    is_redundant = len(text) > LOOPING_COMPRESSION * len(zlib.compress(text.encode()))
    words = " ".join(re.findall(r"\w+", text.casefold())) + " "
    return is_redundant or bool(re.search(r"(\D{2,40}?)\1{4}", words))


def _segments(tokenizer: Any, tokens: list[int], seconds: float) -> Iterator[tuple[float, float, str]]:
    """Text lies between two time tokens. The last may lack its second one."""
    parts = re.split(
        r"<\|(\d+\.\d+)\|>", tokenizer.decode(tokens, skip_special_tokens=True, decode_with_timestamps=True)
    )
    times = [0.0, *map(float, parts[1::2]), seconds]
    for index, text in enumerate(parts[::2]):
        if re.search(r"\w", text):
            yield times[index], times[index + 1], " ".join(text.split())


def _detector() -> Callable[[np.ndarray], list[SampleRange]]:
    """Silero's, which keeps a state: one for each recording."""
    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # importing it sets one thread for the whole process
    with warnings.catch_warnings(action="ignore"):
        model = silero_vad.load_silero_vad()

    def detect(samples: np.ndarray) -> list[SampleRange]:
        if np.abs(samples).max() < 1e-3:  # digital silence
            return []
        found = silero_vad.get_speech_timestamps(
            torch.from_numpy(samples),
            model,
            min_silence_duration_ms=300,
            speech_pad_ms=150,
            progress_tracking_callback=lambda percent: tasks.pause(),
        )
        return [(span["start"], span["end"]) for span in found]

    return detect
