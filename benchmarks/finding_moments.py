"""Whether a long video's right moment reaches the model: `python -m benchmarks.finding_moments`.

Beside it, evenly spaced frames: as many as Frametalk showed for any question on that video, and no speech.
It needs espeak-ng and the Noto Color Emoji font.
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
QUESTIONS = {"seen": 4, "said": 2}  # for each video
BRIEF = AnswerSettings(max_tokens=30)


@dataclass(frozen=True)
class Outcome:
    event: Event
    was_shown: bool
    answer: str

    @property
    def is_right(self) -> bool:
        """It names the right word, and none of the others that it might have been."""
        choices = COLOURS if self.event.kind == "seen" else WORDS.split()
        return set(re.findall(r"\w+", self.answer.lower())) & set(choices) == {self.event.answer}


def run_video(chat: Chat, path: Path, asked: list[Event]) -> tuple[list[Outcome], list[Outcome]]:
    upload = chat.history().attach(path)
    ours, most = [], 0
    for event in asked:
        showing, *_, done = chat.ask(
            event.question, [upload], chat_id=chat.new_id(), settings=BRIEF, wait_for=("speech", "index")
        )
        assert isinstance(showing, Showing) and isinstance(done, Done)
        times = [at for shown in showing.in_context for at in shown.times]
        passages = [passage for evidence in showing.evidence for passage in evidence.passages]
        was_heard = any(passage.start < event.end and passage.end > event.start for passage in passages)
        ours.append(Outcome(event, was_heard if event.kind == "said" else _among(event, times), done.answer))
        most = max(most, len(times))

    with closing(open_media(path, path.name)) as source:
        even = choose_times(source, 0, source.info.duration or 0, most, None)
    theirs, runner = [], chat.runner()
    for event in asked:
        messages = [Message("user", event.question, (Shown(upload, tuple(even)),))]
        *_, done = runner.answerer.answer(AnswerRequest(messages, BRIEF), threading.Event())
        assert isinstance(done, Done)
        theirs.append(Outcome(event, _among(event, even), done.answer))
    indexed = len(runner.catalog.sources[SourceName.INDEX].track(upload).task.result.times)
    print(f"\n{path.name}: {indexed} frames indexed, up to {most} shown")
    for one, other in zip(ours, theirs, strict=True):
        found = "shown " if one.was_shown else "MISSED"
        print(
            f"  {found} {one.event.question} ({one.event.answer}) {one.answer!r} | {other.answer!r}",
            flush=True,
        )
    return ours, theirs


def _among(event: Event, times: list[float]) -> bool:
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
    parser.add_argument("--minutes", type=int, nargs="+", default=MINUTES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ours: list[Outcome] = []
    theirs: list[Outcome] = []
    with tempfile.TemporaryDirectory() as folder, closing(Chat(Settings(home=Path(folder)))) as chat:
        for minutes in options.minutes:
            path, seed = Path(folder, f"{minutes}-minutes.mp4"), 1000 * options.seed + minutes
            events, pick = eventful_video(path, minutes, seed), random.Random(seed).sample
            asked = [
                e for kind, n in QUESTIONS.items() for e in pick([e for e in events if e.kind == kind], n)
            ]
            one, other = run_video(chat, path, asked)
            ours, theirs = ours + one, theirs + other
    report(ours, theirs)


if __name__ == "__main__":
    main()
