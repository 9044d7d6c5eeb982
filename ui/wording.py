"""Formats media details, model names and timings in the same way for the page and the terminal."""

from pipeline import Done
from pipeline.conversation import AnsweredBy, MediaInfo, ModelIdentity
from pipeline.strings import clock


def describe_media(info: MediaInfo) -> str:
    if info.kind == "subtitles":
        return "Subtitles"
    size = f"{info.width}x{info.height}"
    if origin := info.origin:
        at = "" if origin.time is None else f" at {clock(origin.time)}"
        return f"{'Region' if origin.box else 'Frame'}{at} · {size}"
    if info.duration is None:
        return size
    length = f"{info.duration:.1f} s" if info.duration < 60 else clock(info.duration)
    return f"{size if info.has_picture else 'Sound'} · {length}"


def describe_model(model: ModelIdentity) -> str:
    weights = "unquantized" if model.quantize == "none" else model.quantize
    name = " + ".join(source.rstrip("/").rpartition("/")[2] for source in model.name.split(" + "))
    return f"{name} · {weights} · {model.backend} on {model.device}"


def time_left(seconds: float | None) -> str:
    return "" if seconds is None else f"about {clock(seconds)} left"


def hours(number: float) -> str:
    return f"{number:g} hour{'' if number == 1 else 's'}"


def author(answered_by: AnsweredBy) -> str:
    return "Checked" if answered_by == "checks" else "The model's own answer, not checked"


def figures(done: Done) -> str:
    """Summarize an answer's time to first token, decode speed and cached prompt tokens in one line."""
    parts = ["Stopped"] if done.finish == "stopped" else []
    if done.ttft_s is not None:
        parts.append(f"{done.ttft_s:.{2 if done.ttft_s < 10 else 1}f} s to first token")
        if done.tokens_per_s is not None:
            parts.append(f"{done.tokens_per_s:.0f} tokens/s")
        if done.prompt_tokens:
            parts.append(f"{done.cached_tokens:,} of {done.prompt_tokens:,} prompt tokens from cache")
    return " · ".join(parts)
