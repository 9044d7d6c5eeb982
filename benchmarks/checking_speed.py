"""Measures how long a checked answer takes, and whether checks delay a question that the model answers."""

import argparse
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.answers import MEDIA
from benchmarks.generated import eventful_video
from pipeline import AnswerSettings, Chat, Done, Settings, Upload

ORDINARY = "What is the weather like?"
THINGS = ("a car", "a bicycle", "a dog")  # only the first is in the clip
RUNS = 3
PARTS = ("ordinary", "clip", "hour")


def timed(
    chat: Chat, chat_id: str, question: str, files: Sequence[Upload], model_only: bool = False
) -> float:
    started, settings = time.perf_counter(), AnswerSettings(max_tokens=1)
    *_, done = chat.ask(question, files, chat_id=chat_id, settings=settings, model_only=model_only)
    seconds = time.perf_counter() - started
    assert isinstance(done, Done)
    print(f"  {seconds:5.1f} s  {question} {done.answer.splitlines()[0]}", flush=True)
    return seconds


def cold_chat(folder: Path) -> Chat:
    """Return a loaded chat with empty media caches. It shares only the converted weights."""
    cache = Path(tempfile.mkdtemp(dir=folder))
    (weights := Settings().cache / "weights").mkdir(parents=True, exist_ok=True)
    (cache / "weights").symlink_to(weights)
    chat = Chat(Settings(home=cache / "home", cache=cache))
    chat.load()
    return chat


def ordinary(folder: Path, clip: Path) -> None:
    ratios = []
    for _ in range(RUNS):
        seconds = []
        for model_only in (False, True):
            with closing(cold_chat(folder)) as chat:
                seconds.append(timed(chat, "chat", ORDINARY, [chat.history().attach(clip)], model_only))
        ratios.append(seconds[0] / seconds[1])
    print(f"Cold TTFT of an ordinary question, default over --model-only: {median(ratios):.2f}")


def watched_clip(folder: Path, clip: Path) -> None:
    with closing(cold_chat(folder)) as chat:
        upload, started = chat.history().attach(clip), time.perf_counter()
        list(chat.watch([upload], chat_id="chat"))
        print(f"Watching the clip took {time.perf_counter() - started:.0f} s")
        seconds = [timed(chat, chat.new_id(), f"When is there {thing}?", [upload]) for thing in THINGS]
    print(f"A watched clip: {median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})")


def indexed_hour(folder: Path) -> None:
    path = folder / "hour.mp4"
    events = [event for event in eventful_video(path, 60, 0) if event.kind == "seen"]
    with closing(cold_chat(folder)) as chat:
        upload, seconds = chat.history().attach(path), []
        brief = AnswerSettings(max_tokens=1)
        list(
            chat.ask(
                "Any music?", [upload], chat_id="chat", settings=brief, wait_for=["index"], model_only=True
            )
        )
        for event in events[::12][:RUNS]:
            print(f"  The {event.subject} is at {event.start // 60:.0f}:{event.start % 60:02.0f}")
            seconds.append(timed(chat, "chat", f"When does the {event.subject} appear?", []))
    print(f"An indexed hour: {median(seconds):.1f} s ({min(seconds):.1f} to {max(seconds):.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--clip", type=Path, default=MEDIA / "car-detection.mp4", help="A clip of 30 seconds."
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, help="The parts to measure.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "ordinary" in options.parts:
            ordinary(Path(folder), options.clip)
        if "clip" in options.parts:
            watched_clip(Path(folder), options.clip)
        if "hour" in options.parts:
            indexed_hour(Path(folder))


if __name__ == "__main__":
    main()
