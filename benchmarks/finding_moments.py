"""Measures whether retrieval finds the moment of a long video that a question is about.

Run `python -m benchmarks.finding_moments`. It needs espeak-ng and the Noto Color Emoji font. The baseline
gets no transcript, and as many evenly spaced frames as Frametalk used at most for a question on that video.
"""

import argparse
import random
import re
import tempfile
import threading
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.generated import COLOURS, WORDS, Event, eventful_video
from pipeline import AnswerSettings, Chat, Done, Settings, Showing
from pipeline.answerers.base import AnswerRequest
from pipeline.conversation import Message, Shown
from pipeline.evidence.source import SourceName
from pipeline.media import open_media
from pipeline.media.sampling import choose_times

MINUTES = (10, 15, 20, 30, 60)
QUESTIONS = {"seen": 4, "said": 2}  # per video, by `Event.kind`
BRIEF = AnswerSettings(max_tokens=30)


@dataclass(frozen=True)
class Outcome:
    event: Event
    was_shown: bool
    answer: str

    @property
    def is_right(self) -> bool:
        """Whether the answer contains the right word and none of the other possible words."""
        choices = COLOURS if self.event.kind == "seen" else WORDS.split()
        return set(re.findall(r"\w+", self.answer.lower())) & set(choices) == {self.event.answer}


def run_video(chat: Chat, path: Path, asked_events: list[Event]) -> tuple[list[Outcome], list[Outcome]]:
    """Ask about each event. Return (the outcomes with retrieval, those with evenly spaced frames)."""
    upload = chat.history().attach(path)
    ours, max_frames = [], 0
    for event in asked_events:
        showing, *_, done = chat.ask(
            event.question, [upload], chat_id=chat.new_id(), settings=BRIEF, wait_for=("speech", "index")
        )
        assert isinstance(showing, Showing) and isinstance(done, Done)
        times = [at for shown in showing.in_context for at in shown.times]
        passages = [passage for evidence in showing.evidence for passage in evidence.passages]
        in_transcript = any(passage.start < event.end and passage.end > event.start for passage in passages)
        ours.append(
            Outcome(
                event, in_transcript if event.kind == "said" else _has_frame_of(event, times), done.answer
            )
        )
        max_frames = max(max_frames, len(times))

    with closing(open_media(path, path.name)) as source:
        even_times = choose_times(source, 0, source.info.duration or 0, max_frames, None)
    theirs, runner = [], chat.runner()
    for event in asked_events:
        messages = [Message("user", event.question, (Shown(upload, tuple(even_times)),))]
        *_, done = runner.answerer.answer(AnswerRequest(messages, BRIEF), threading.Event())
        assert isinstance(done, Done)
        theirs.append(Outcome(event, _has_frame_of(event, even_times), done.answer))
    indexed = len(runner.catalog.sources[SourceName.INDEX].track(upload).task.result.times)
    print(f"\n{path.name}: {indexed} frames indexed, up to {max_frames} shown")
    for outcome, baseline in zip(ours, theirs, strict=True):
        status = "shown " if outcome.was_shown else "MISSED"
        print(
            f"  {status} {outcome.event.question} ({outcome.event.answer}) "
            f"{outcome.answer!r} | {baseline.answer!r}",
            flush=True,
        )
    return ours, theirs


def _has_frame_of(event: Event, times: list[float]) -> bool:
    return any(event.start <= at < event.end for at in times)


def report(ours: list[Outcome], theirs: list[Outcome]) -> None:
    print("\n| Questions | Shown: Frametalk | Evenly spaced | Answered right: Frametalk | Evenly spaced |")
    print("|---|---|---|---|---|")
    for kinds in (["seen"], ["said"], ["seen", "said"]):
        sides = [[outcome for outcome in side if outcome.event.kind in kinds] for side in (ours, theirs)]
        counts = [sum(getattr(o, name) for o in side) for name in ("was_shown", "is_right") for side in sides]
        print(f"| {len(sides[0])} {' or '.join(kinds)} | {' | '.join(map(str, counts))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, nargs="+", default=MINUTES, help="the length of each video")
    parser.add_argument("--seed", type=int, default=0, help="the seed for the videos and the questions")
    options = parser.parse_args()
    ours: list[Outcome] = []
    theirs: list[Outcome] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Chat(Settings(home=Path(folder), model_only=True))) as chat,
    ):
        for minutes in options.minutes:
            path, seed = Path(folder, f"{minutes}-minutes.mp4"), 1000 * options.seed + minutes
            events, pick = eventful_video(path, minutes, seed), random.Random(seed).sample
            asked_events = [
                e for kind, n in QUESTIONS.items() for e in pick([e for e in events if e.kind == kind], n)
            ]
            video_ours, video_theirs = run_video(chat, path, asked_events)
            ours, theirs = ours + video_ours, theirs + video_theirs
    report(ours, theirs)


if __name__ == "__main__":
    main()
