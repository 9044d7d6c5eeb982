"""Trims the evidence that was retrieved for a question to its token budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pipeline.conversation import Evidence, NamedTime, Passage, TextKind, Upload
from pipeline.planning.budget import Budget
from pipeline.planning.prompting import as_line, evidence_frames

HEADING_TOKENS = 16
TIME_TOKENS = 7  # for each frame in the line that lists their times


@dataclass
class WantedEvidence:
    """The frames and passages to show from one video if they fit, each list in order of importance."""

    video: Upload
    times: list[float] = field(default_factory=list)
    passages: dict[TextKind, list[Passage]] = field(default_factory=dict)
    tiles: tuple[int, int] = (1, 1)
    named_times: tuple[NamedTime, ...] = ()
    # Each passage's place in its track. Lines that appear together have one start, but an order of reading.
    positions: dict[Passage, int] = field(default_factory=dict)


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
        while _frame_tokens(want, frames, budget) > max(token_budget - reserved, 0):
            frames = frames[:-1]
        token_budget -= _frame_tokens(want, frames, budget)
        passages, tokens = _passages_within(min(token_budget, budget.passage_limit), want, budget)
        token_budget -= tokens

        if len(frames) < len(requested) or any(
            want.passages[kind] and not passages[kind] for kind in passages
        ):
            notices.append(f"The context has no room for all that was looked up in {want.video.name}.")
        if frames or any(passages.values()) or want.named_times:
            speech, screen_text = passages.get("said", ()), passages.get("written", ())
            tiles = want.tiles if frames else (1, 1)
            evidence.append(
                Evidence(
                    want.video,
                    tuple(sorted(frames)),
                    speech,
                    screen_text,
                    tiles=tiles,
                    named_times=want.named_times,
                )
            )
    return tuple(reversed(evidence)), notices


def _frame_tokens(want: WantedEvidence, frames: list[float], budget: Budget) -> int:
    media = evidence_frames(Evidence(want.video, tuple(sorted(frames)), tiles=want.tiles))
    return (
        sum(map(budget.costs.media_tokens, media)) + HEADING_TOKENS + TIME_TOKENS * len(frames)
        if frames
        else 0
    )


def _passages_within(
    token_budget: int, want: WantedEvidence, budget: Budget
) -> tuple[dict[TextKind, tuple[Passage, ...]], int]:
    """Return the passages that fit, in time order, and their token count including the headings.

    Each kind of text gets an equal share of what the kinds before it have left.
    """
    fitted, total = dict.fromkeys(want.passages, tuple[Passage, ...]()), 0
    kinds = [kind for kind, passages in want.passages.items() if passages]
    for number, kind in enumerate(kinds):
        share = (token_budget - total) // (len(kinds) - number)
        passages, used = [], budget.costs.text_tokens(want.video.name) + HEADING_TOKENS
        for passage in dict.fromkeys(want.passages[kind]):
            if used + (tokens := budget.costs.text_tokens(as_line(passage))) > share:
                break
            passages.append(passage)
            used += tokens
        fitted[kind] = tuple(sorted(passages, key=lambda each: (each.start, want.positions.get(each, 0))))
        total += used if passages else 0
    return fitted, total
