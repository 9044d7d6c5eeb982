"""What a review holds, as plain data. Most of it is stored as JSON, so a new field needs a default."""

from dataclasses import dataclass, field
from typing import Any, Literal

from pipeline.events import Turn

# run: a suite and its answers. live: the Compare page's turns. chat: rated turns. suite: collected turns.
ReviewKind = Literal["run", "live", "chat", "suite"]
Variant = Literal["plain", "without_video", "reversed"]
Choice = Literal["first", "second", "tie", "bad"]  # of an answer that stands alone, "first" means good
Pair = tuple[int, ...]  # one or two candidates' ids, ascending

SOLE_REVIEWER = "owner"  # the reviewer of what one person keeps for themselves
MAX_NOTE_CHARACTERS = 10_000


@dataclass(frozen=True)
class Case:
    files: tuple[str, ...]  # as the suite names them
    question: str
    options: tuple[str, ...] = ()
    expected: str | None = None  # a letter, where there are options
    tags: tuple[str, ...] = ()
    columns: dict[str, Any] = field(default_factory=dict)  # the suite's others
    error: str = ""  # why its files cannot be read
    # In a live comparison:
    earlier: tuple[int, ...] = ()  # the cases that it follows
    sides: tuple[int, ...] = ()  # the candidates, from left to right


@dataclass(frozen=True)
class Result:
    """One answer, with all that it takes to repeat it."""

    turn: Turn | None  # None where it failed
    prompt: str = ""
    frames: tuple[tuple[str, float], ...] = ()  # in the order shown: the file's hash and the time
    error: str = ""
    is_final: bool = True  # otherwise the next run tries it again
    seconds: float | None = None  # its share of a run: the time since it began or the answer before ended

    @property
    def text(self) -> str | None:
        return self.turn.answer.answer if self.turn and self.turn.answer else None


@dataclass(frozen=True)
class Verdict:
    choice: Choice | None = None
    tags: tuple[tuple[str, ...], ...] = ()  # for each of the pair
    note: str = ""
    is_blind: bool = True
    time: float = 0.0
