"""Measures how many questions with a known truth are answered rightly, by default and with --model-only.

Both sides are graded by the same rules, from the text of the answer alone.
"""

import argparse
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from random import Random

from benchmarks.cut_clips import ABSENT, FOOTAGE, Clip, Footage, make_clip
from benchmarks.recognition import WORDINGS, fill
from pipeline import AnswerSettings, Chat, Done, Settings, Showing

MEDIA = Path(__file__).parents[2] / "shared" / "media" / "content"
TOLERANCE_SECONDS = 2
DENIAL = re.compile(
    r"^no\b|\bnot (?:seen|found|shown|visible|appear|present)"
    r"|\bthere (?:is|are) no\b|\bno (?:speech|sound|audio)\b"
)
TIME = r"(\d+):(\d\d)|(\d+(?:\.\d+)?) ?s(?:ec(?:ond)?s?)?\b"
RANGE_END = rf"(?<=[\ds]) ?(?:\N{{EN DASH}}|-|to) ?(?:{TIME})"
NUMBERS = {1: r"\b(?:once|one|1)\b", 2: r"\b(?:twice|two|2)\b"}
NEAR_MISS = "near miss"

Grader = Callable[[str], object]  # takes the answer in lower case


@dataclass(frozen=True)
class Case:
    kind: str
    question: str
    files: list[Path]
    is_right: Grader


def cases_for(clip: Clip, other: Clip, split: str, random: Random) -> Iterator[Case]:
    def case(kind: str, grader: Grader, x: str = "", y: str = "", topic: str = "", wording: str = "") -> Case:
        return Case(
            kind, fill(random.choice(WORDINGS[split][wording or kind]), x, y, topic), [clip.path], grader
        )

    scenes = [cut.footage for cut in clip.cuts]
    things = list(dict.fromkeys(filter(None, scenes)))
    first, (a, b) = things[0], sorted(random.sample(things, 2), key=things.index)
    for footage in random.sample(things, 3):
        yield case("when", partial(_gives_times, clip.spans(footage)), footage.thing)
    yield case("first_time", partial(_gives_times, clip.spans(first)[:1]), first.thing)
    yield case("last_time", partial(_gives_times, clip.spans(first)[-1:]), first.thing)
    for footage in (first, things[-1]):
        yield case("count", partial(_counts, len(clip.spans(footage))), footage.thing)
    yield case("exists", re.compile(r"yes\b").match, b.thing)
    yield case("which_first", partial(_names_first, a, b), *random.sample([a.thing, b.thing], 2))
    order = random.sample([a, b], 2)
    for kind, expected in (("is_before", [a, b]), ("is_after", [b, a])):
        grader = re.compile(r"yes\b" if order == expected else r"no\b").match
        yield case(kind, grader, order[0].thing, order[1].thing)
    pairs = [(x, y) for x, y in pairwise(scenes) if x and y]
    if once := [(x, y) for x, y in pairs if scenes.count(x) == 1]:
        x, y = random.choice(once)
        yield case("next", re.compile(y.words).search, x.thing)
    if once := [(x, y) for x, y in pairs if scenes.count(y) == 1]:
        x, y = random.choice(once)
        yield case("previous", re.compile(x.words).search, y.thing)
    for kind, footage in (("opening", things[0]), ("closing", scenes[-1] or things[-1])):
        yield case(kind, partial(_describes_only, footage, things))
    yield case(
        "summary", re.compile(".*".join(f"(?:{scene.words})" for scene in scenes if scene), re.DOTALL).search
    )

    missing = [*random.sample(ABSENT, 2), random.choice([f.thing for f in FOOTAGE[split] if f not in things])]
    for thing, wording in zip(missing, ("when", "exists", "when"), strict=True):
        yield case("absent thing", _denies, thing, wording=wording)
    for phrase in (phrase for footage in things for phrase in footage.near_misses):
        question = f"Is there {phrase} in the video?"
        yield Case(NEAR_MISS, question, [clip.path], lambda answer: not answer.startswith("yes"))
    if clip.said:
        topic = random.choice(list(clip.said))
        yield case("said", re.compile("|".join(clip.said)).search)
        yield case("when_said", partial(_starts_near, clip.said[topic]), topic=topic)
        yield case("code", re.compile(str(clip.code).lower()).search)
    else:
        yield from (case("absent speech", _denies, wording="said") for _ in range(2))
    if only_here := [footage for footage in things if not other.spans(footage)]:
        names_it = partial(_names_file, clip.path.stem, other.path.stem)
        yield replace(case("which_file", names_it, only_here[0].thing), files=sorted([clip.path, other.path]))


def _starts(answer: str) -> list[float]:
    """Return the times in an answer, without the ends of ranges."""
    starts = re.findall(TIME, re.sub(RANGE_END, "", answer))
    return [60 * int(minutes or 0) + float(seconds or spelled) for minutes, seconds, spelled in starts]


def _gives_times(spans: Sequence[tuple[int, int]], answer: str) -> bool:
    """Each span's start is given, and no other time."""
    starts = _starts(answer)
    return len(starts) == len(spans) and all(
        abs(given - start) <= TOLERANCE_SECONDS
        for given, (start, _) in zip(sorted(starts), spans, strict=True)
    )


def _starts_near(time: float, answer: str) -> bool:
    return any(abs(start - time) <= TOLERANCE_SECONDS for start in _starts(answer)[:1])


def _counts(count: int, answer: str) -> bool:
    return bool(re.search(NUMBERS[count], answer.partition(". ")[0]))


def _names_first(first: Footage, second: Footage, answer: str) -> bool:
    found = re.search(f"({first.words})|{second.words}", answer)
    return bool(found and found[1] and "cannot" not in answer and "same time" not in answer)


def _describes_only(footage: Footage, things: Sequence[Footage], answer: str) -> bool:
    return [thing for thing in things if re.search(thing.words, answer)] == [footage]


def _denies(answer: str) -> bool:
    return bool(DENIAL.search(answer)) and not _starts(answer)


def _names_file(right: str, wrong: str, answer: str) -> bool:
    return right in answer and wrong not in answer


def ask(
    chat: Chat, question: str, files: Sequence[Path], model_only: bool, max_tokens: int
) -> tuple[str, str]:
    """Return (the answer, who gave it)."""
    settings = AnswerSettings(max_tokens=max_tokens)
    showing, *_, done = chat.ask(
        question, files, chat_id=chat.new_id(), settings=settings, wait_for=["speech"], model_only=model_only
    )
    assert isinstance(showing, Showing) and isinstance(done, Done)
    return done.answer, showing.answered_by


def report(results: dict[str, dict[bool, list[bool]]], sides: Sequence[bool]) -> None:
    def row(label: str, kinds: Sequence[str]) -> None:
        grades = [[grade for kind in kinds for grade in results[kind][side]] for side in sides]
        print(f"| {label} | " + " | ".join(f"{sum(each)} of {len(each)}" for each in grades) + " |")

    print("\n| Kind | " + " | ".join("--model-only" if side else "Default" for side in sides) + " |")
    for kind in results:
        row(f"{kind}, not reported as seen" if kind == NEAR_MISS else kind, [kind])
    row("All but near misses", [kind for kind in results if kind != NEAR_MISS])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--split", choices=FOOTAGE, default="test", help="Tune only on dev, which prints its misses."
    )
    parser.add_argument(
        "--clips", type=int, default=8, help="How many clips to cut; each has about 20 questions."
    )
    parser.add_argument("--media", type=Path, default=MEDIA, help="The folder with the footage.")
    parser.add_argument("--default-only", action="store_true", help="Skip the --model-only side.")
    options = parser.parse_args()
    sides = [False] if options.default_only else [False, True]
    results: dict[str, dict[bool, list[bool]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder, closing(Chat(Settings(home=Path(folder, "home")))) as chat:
        clips = [
            make_clip(Path(folder, f"clip-{n}.mp4"), options.media, options.split, n)
            for n in range(options.clips)
        ]
        for number, clip in enumerate(clips):
            for case in cases_for(clip, clips[number - 1], options.split, Random(number)):
                for model_only in sides:
                    answer, _ = ask(
                        chat, case.question, case.files, model_only, 160 if case.kind == "summary" else 48
                    )
                    results[case.kind][model_only].append(is_right := bool(case.is_right(answer.lower())))
                    if not is_right and not model_only and options.split == "dev":
                        print(f"  {clip.path.name} {case.kind}: {case.question} -> {answer!r}")
            print(f"{clip.path.name} is done", flush=True)
        ordinary = WORDINGS[options.split]["ordinary"]
        taken = [q for q in ordinary if ask(chat, q, [clips[0].path], False, 1)[1] == "checks"]
    report(results, sides)
    print(f"\nOrdinary questions that were taken from the model: {len(taken)} of {len(ordinary)}")
    if options.split == "dev":
        print(*taken, sep="\n")


if __name__ == "__main__":
    main()
