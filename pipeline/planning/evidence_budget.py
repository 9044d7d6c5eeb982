"""Cutting what was looked up for a question to the room that the context has for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.conversation import Evidence, Passage, Shown, Upload
from pipeline.planning.budget import Budget
from pipeline.planning.prompting import as_line

HEADING_TOKENS = 16


@dataclass
class WantedEvidence:
    """Of one video, the most important first."""

    video: Upload
    times: list[float] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)


def fit_evidence(
    room: int, wanted: Sequence[WantedEvidence], budget: Budget
) -> tuple[tuple[Evidence, ...], list[str]]:
    """Trim the evidence to `room` tokens. Return it with notices of what was cut.

    The newest video is served first. Its passages get up to half of the room, plus whatever its frames leave.
    """
    found, notices = [], []
    for want in reversed(wanted):
        frames = asked = list(dict.fromkeys(want.times))
        _, reserved = _passages_within(min(room // 2, budget.passage_limit), want, budget)
        while _frame_tokens(want.video, frames, budget) > max(room - reserved, 0):
            frames = frames[:-1]
        room -= _frame_tokens(want.video, frames, budget)
        passages, tokens = _passages_within(min(room, budget.passage_limit), want, budget)
        room -= tokens

        if len(frames) < len(asked) or (want.passages and not passages):
            notices.append(f"The context has no room for all that was looked up in {want.video.name}.")
        if frames or passages:
            found.append(Evidence(want.video, tuple(sorted(frames)), passages))
    return tuple(reversed(found)), notices


def _frame_tokens(video: Upload, frames: list[float], budget: Budget) -> int:
    return budget.costs.media_tokens(Shown(video, tuple(sorted(frames)))) if frames else 0


def _passages_within(room: int, want: WantedEvidence, budget: Budget) -> tuple[tuple[Passage, ...], int]:
    """In the order in which they are said, and their tokens with the heading's."""
    passages, total = [], budget.costs.text_tokens(want.video.name) + HEADING_TOKENS
    for passage in dict.fromkeys(want.passages):
        if total + (tokens := budget.costs.text_tokens(as_line(passage))) > room:
            break
        passages.append(passage)
        total += tokens
    return tuple(sorted(passages, key=lambda passage: passage.start)), total if passages else 0
