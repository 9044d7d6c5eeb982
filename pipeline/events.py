"""What `Chat` yields. The ways in only render these."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from pipeline.conversation import Evidence, ModelIdentity, Shown, Upload

# end: the model ended it. stop_string, length: a setting or the context did. stopped: the user did.
Finish = Literal["end", "stop_string", "length", "stopped", "error"]


@dataclass(frozen=True)
class Progress:
    """A named stage of work, such as "Watching 4/10". `total` is 0 where it cannot be counted."""

    stage: str
    done: int = 0
    total: int = 0
    file: str = ""

    def __str__(self) -> str:
        if self.total == 100:
            return f"{self.stage} {self.done}%"
        return f"{self.stage} {self.done}/{self.total}" if self.total else self.stage


@dataclass(frozen=True)
class Showing:
    """The frames and tiles chosen for a message's files."""

    media: tuple[Shown, ...]  # this message's
    in_context: tuple[Shown, ...]  # all that the model sees: earlier messages' too, unless compacted away
    turn_id: int | None = None  # from `Chat.ask`, whose question is now saved
    evidence: tuple[Evidence, ...] = ()  # looked up for this question; its frames are in `in_context` too


@dataclass(frozen=True)
class Text:
    """The next piece of the answer: whole characters only."""

    text: str
    token_ids: tuple[int, ...] = field(default=(), compare=False, repr=False)  # since the piece before


@dataclass(frozen=True)
class Notice:
    """Something that the user should know about this answer, such as what was left out."""

    text: str


@dataclass(frozen=True)
class Done:
    """The last event of an answer."""

    answer: str
    finish: Finish
    token_ids: tuple[int, ...] = ()
    ttft_s: float | None = None  # None when it ended before a first token
    tokens_per_s: float | None = None  # after the first token; None with fewer than two
    prompt_tokens: int = 0
    cached_tokens: int = 0
    frames_encoded: int = 0
    notices: tuple[str, ...] = ()
    remote_tokens: int = 0  # how many, where another server has the ids

    @property
    def tokens(self) -> int:
        return len(self.token_ids) or self.remote_tokens


@dataclass(frozen=True)
class Turn:
    """A saved question, with its files and its answer."""

    id: int
    question: str
    media: tuple[Shown, ...]
    model: ModelIdentity
    settings: dict[str, Any]
    created: float
    answer: Done | None  # None while it is being written, or if the process died meanwhile
    evidence: tuple[Evidence, ...] = ()

    @property
    def uploads(self) -> list[Upload]:
        return [shown.upload for shown in self.media]


Event = Progress | Showing | Text | Notice | Done
ProgressCallback = Callable[[Progress], None]
