"""One two-turn chat, timed, for each side of the comparison. Each function is the whole life of a process."""

import resource
import shutil
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.timing import TokenClock
from pipeline import AnswerSettings, Chat, Done, Settings, Showing
from pipeline.media import open_media

QUESTIONS = ("Describe this video in detail.", "What is in the background?")
ANSWER_TOKENS = (64, 8)  # the first answer's are what decoding is timed on


@dataclass(frozen=True)
class Figures:
    times: tuple[float, ...]
    cold_ttft_s: float
    follow_up_ttft_s: float
    tokens_per_s: float
    peak_memory_gb: float
    # By turn:
    prompt_tokens: list[int]
    frames_encoded: list[int]
    answers: list[str]


def prepare(model: str, folder: Path) -> None:
    """Convert the model, so that every timed start is a warm one."""
    Chat(Settings(model=model, home=folder / "home", cache=folder / "cache")).load()


def run_frametalk(model: str, video: Path, folder: Path) -> Figures:
    import ui.web.server  # noqa: F401  # the page's libraries count towards the memory

    shutil.rmtree(folder / "cache" / "media", ignore_errors=True)
    chat = Chat(Settings(model=model, home=folder / "home", cache=folder / "cache", no_speech=True))
    chat.load()
    chat_id = chat.new_id()
    turns = []
    for question, files, tokens in zip(QUESTIONS, ([video], []), ANSWER_TOKENS, strict=True):
        showing, *_, done = chat.ask(
            question, files, chat_id=chat_id, settings=AnswerSettings(max_tokens=tokens)
        )
        assert isinstance(showing, Showing) and isinstance(done, Done)
        turns.append(done)
    first, second = turns
    assert first.ttft_s and second.ttft_s and first.tokens_per_s and isinstance(showing, Showing)
    return Figures(
        times=showing.in_context[0].times,
        cold_ttft_s=first.ttft_s,
        follow_up_ttft_s=second.ttft_s,
        tokens_per_s=first.tokens_per_s,
        peak_memory_gb=_peak_memory_gb(),
        prompt_tokens=[turn.prompt_tokens for turn in turns],
        frames_encoded=[turn.frames_encoded for turn in turns],
        answers=[turn.answer for turn in turns],
    )


def run_transformers(model_name: str, video: Path, times: tuple[float, ...]) -> Figures:
    """The model card's way: processor and `generate` on the whole conversation, in float32, every turn."""
    import torch
    import transformers
    from transformers.video_utils import VideoMetadata

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    processor = transformers.AutoProcessor.from_pretrained(model_name)
    model = transformers.AutoModelForImageTextToText.from_pretrained(model_name, dtype=torch.float32)
    # Untimed, like Frametalk's own warm-up. It also pages the decoder's weights in.
    model.generate(**processor(text="Hello", return_tensors="pt"), max_new_tokens=2)

    conversation: list[dict[str, Any]] = []
    ttfts, rates, prompt_tokens, answers = [], [], [], []
    for question, tokens in zip(QUESTIONS, ANSWER_TOKENS, strict=True):
        started = time.perf_counter()
        if not conversation:
            with closing(open_media(video, video.name)) as source:
                frames = [source.read(at).image for at in times]
            metadata = VideoMetadata(
                len(times), fps=1, duration=source.info.duration, frames_indices=list(times)
            )
        media = [] if conversation else [{"type": "video"}]
        conversation.append({"role": "user", "content": [*media, {"type": "text", "text": question}]})
        inputs = processor(
            text=processor.apply_chat_template(conversation, add_generation_prompt=True),
            videos=[[frames]],
            video_metadata=[metadata],
            do_sample_frames=False,
            return_tensors="pt",
        )
        # The checkpoint's config turns the KV cache off, which would flatter Frametalk.
        clock = TokenClock()
        output = model.generate(
            **inputs, do_sample=False, max_new_tokens=tokens, use_cache=True, streamer=clock
        )
        _, *sampled = clock.times
        ttfts.append(sampled[0] - started)
        rates.append((len(sampled) - 1) / (sampled[-1] - sampled[0]))
        prompt_tokens.append(inputs["input_ids"].shape[1])
        answers.append(processor.decode(output[0, prompt_tokens[-1] :], skip_special_tokens=True).strip())
        conversation.append({"role": "assistant", "content": [{"type": "text", "text": answers[-1]}]})
    return Figures(
        times, ttfts[0], ttfts[1], rates[0], _peak_memory_gb(), prompt_tokens, [len(times)] * 2, answers
    )


def _peak_memory_gb() -> float:
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
