"""Trims the evidence that was retrieved for a question to its token budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.conversation import Evidence, Passage, Shown, Upload
from pipeline.planning.budget import Budget
from pipeline.planning.prompting import as_line

HEADING_TOKENS = 16


@dataclass
class WantedEvidence:
    """The frames and passages to show from one video if they fit, each list in order of importance."""

    video: Upload
    times: list[float] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)


def fit_evidence(
    token_budget: int, wanted: Sequence[WantedEvidence], budget: Budget
) -> tuple[tuple[Evidence, ...], list[str]]:
    """Trim the evidence to `token_budget`. Return it with notices of what was cut.

    The newest video is served first. Its passages get up to half of the budget, plus whatever its frames
    leave unused.
    """
    evidence, notices = [], []
    for want in reversed(wanted):
        frames = requested = list(dict.fromkeys(want.times))
        _, reserved = _passages_within(min(token_budget // 2, budget.passage_limit), want, budget)
        while _frame_tokens(want.video, frames, budget) > max(token_budget - reserved, 0):
            frames = frames[:-1]
        token_budget -= _frame_tokens(want.video, frames, budget)
        passages, tokens = _passages_within(min(token_budget, budget.passage_limit), want, budget)
        token_budget -= tokens

        if len(frames) < len(requested) or (want.passages and not passages):
            notices.append(f"The context has no room for all that was looked up in {want.video.name}.")
        if frames or passages:
            evidence.append(Evidence(want.video, tuple(sorted(frames)), passages))
    return tuple(reversed(evidence)), notices


def _frame_tokens(video: Upload, frames: list[float], budget: Budget) -> int:
    return budget.costs.media_tokens(Shown(video, tuple(sorted(frames)))) if frames else 0


def _passages_within(
    token_budget: int, want: WantedEvidence, budget: Budget
) -> tuple[tuple[Passage, ...], int]:
    """Return the passages that fit, in time order, and their token count including the heading."""
    passages, total = [], budget.costs.text_tokens(want.video.name) + HEADING_TOKENS
    for passage in dict.fromkeys(want.passages):
        if total + (tokens := budget.costs.text_tokens(as_line(passage))) > token_budget:
            break
        passages.append(passage)
        total += tokens
    return tuple(sorted(passages, key=lambda passage: passage.start)), total if passages else 0
