"""Shows a review to one reviewer and saves their verdicts. Candidates are anonymous until the reveal."""

import hmac
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from pipeline.conversation import Upload
from pipeline.errors import FrametalkError, NotFoundError
from pipeline.review.grading import is_correct
from pipeline.review.records import SOLE_REVIEWER, Case, Choice, Pair, Result, Variant, Verdict
from pipeline.review.review import ResultKey, Review
from pipeline.strings import one_line, well_formed

Vote = Literal["left", "right", "tie", "bad"]
Filter = Literal["all", "unjudged", "differ", "wrong", "unchanged"]

FAILURE_TAGS = ("made-up object", "wrong order", "missed text")
CHECKS: tuple[Variant, ...] = ("without_video", "reversed")


@dataclass(frozen=True)
class Side:
    """One candidate's answer, as it is shown to a reviewer."""

    text: str
    frames: Sequence[tuple[str, float]] = ()
    is_correct: bool | None = None
    unchanged: Sequence[Variant] = ()
    tags: Sequence[str] = ()
    # Set only after the reveal:
    name: str | None = None
    result: Result | None = None


@dataclass(frozen=True)
class CaseView:
    """One case, with the answers of one pair of candidates from left to right."""

    id: str
    case: Case
    uploads: Sequence[Upload]
    sides: Sequence[Side]
    vote: Vote | None = None
    note: str = ""


@dataclass(frozen=True)
class Listing:
    ids: list[str]  # the ids of the case views that pass the filters
    judged: int
    total: int
    tags: list[str]  # the tags that the suite gives its cases
    failure_tags: list[str]


class Judge:
    def __init__(self, review: Review, reviewer: str) -> None:
        self.review = review
        self.reviewer = (
            " ".join(one_line(reviewer).casefold().split()) if review.kind == "run" else SOLE_REVIEWER
        )
        if not 0 < len(self.reviewer) <= 60:
            raise FrametalkError("Give your name, of at most 60 characters, so that your verdicts are yours.")
        self._names = review.candidates()

    @property
    def is_revealed(self) -> bool:
        """Whether this reviewer may see the candidates' names.

        A blind live comparison needs no reveal, because its case stays hidden until the vote.
        """
        return self.review.kind != "run" or len(self._names) < 2 or self.review.is_revealed_to(self.reviewer)

    def listing(self, which: Filter = "all", tag: str = "") -> Listing:
        normalized_answers, verdicts = self.review.normalized_answers(), self.review.verdicts()
        verdict_tags: dict[tuple[int, Pair], set[str]] = defaultdict(set)  # from all reviewers
        for (case_id, pair, _), verdict in verdicts.items():
            verdict_tags[case_id, pair].update(*verdict.tags)

        ids, judged, total, tags = [], 0, 0, set[str]()
        for case_id, case in self.review.cases().items():
            tags.update(case.tags)
            for view_id, pair in self._pairs(case_id, normalized_answers).items():
                is_judged = bool(verdicts.get((case_id, pair, self.reviewer), _NO_VERDICT).choice)
                judged, total = judged + is_judged, total + 1
                match which:
                    case "unjudged":
                        passes = not is_judged
                    case "differ":
                        passes = (
                            len({normalized_answers[case_id, candidate_id, "plain"] for candidate_id in pair})
                            > 1
                        )
                    case "wrong":
                        passes = any(
                            is_correct(case, normalized_answers[case_id, candidate_id, "plain"]) is False
                            for candidate_id in pair
                        )
                    case "unchanged":
                        passes = any(
                            unchanged(normalized_answers, case_id, candidate_id) for candidate_id in pair
                        )
                    case _:
                        passes = True
                if passes and (not tag or tag in case.tags or tag in verdict_tags[case_id, pair]):
                    ids.append(view_id)
        custom_tags = sorted(set().union(*verdict_tags.values()) - set(FAILURE_TAGS))
        return Listing(ids, judged, total, sorted(tags), [*FAILURE_TAGS, *custom_tags])

    def case_view(self, view_id: str) -> CaseView:
        """Return the view of one case and one pair of candidates, with this reviewer's verdict."""
        case_id, case, is_revealed, order = self._find(view_id)
        normalized_answers, results, pair = (
            self.review.normalized_answers(case_id),
            self.review.results(case_id),
            tuple(sorted(order)),
        )
        verdict = self.review.verdicts(case_id).get((case_id, pair, self.reviewer), _NO_VERDICT)
        tags = dict(zip(pair, verdict.tags, strict=False))
        sides = [
            Side(
                (result := results[case_id, candidate_id, "plain"]).text or "",
                result.frames,
                is_correct(case, normalized_answers[case_id, candidate_id, "plain"]),
                unchanged(normalized_answers, case_id, candidate_id),
                tags.get(candidate_id, ()),
                name=self._names[candidate_id] if is_revealed else None,
                result=result if is_revealed else None,
            )
            for candidate_id in order
        ]
        vote = next(
            (vote for vote, choice in _choice_by_vote(order).items() if choice == verdict.choice), None
        )
        return CaseView(
            view_id, case, self.review.uploads(case_id).get(case_id, []), sides, vote, verdict.note
        )

    def save(self, view_id: str, vote: Vote | None, tags: Sequence[Iterable[str]], note: str) -> None:
        """Save this reviewer's verdict. `tags` holds each answer's tags, from left to right."""
        case_id, case, is_revealed, order = self._find(view_id)
        pair, choices = tuple(sorted(order)), _choice_by_vote(order)
        if len(tags) != len(order) or (vote and vote not in choices):
            raise FrametalkError("That verdict does not fit this case.")
        choice = choices[vote] if vote else None
        previous = self.review.verdicts(case_id).get((case_id, pair, self.reviewer), _NO_VERDICT)
        is_blind = previous.is_blind if choice and choice == previous.choice else not is_revealed
        by_candidate = tuple(_normalize_tags(tags[order.index(candidate_id)]) for candidate_id in pair)
        verdict = Verdict(choice, by_candidate, well_formed(note), is_blind, time.time())
        self.review.set_verdict(case_id, pair, self.reviewer, verdict)
        if choice and self.review.kind == "live":
            self.review.show_cases([*case.earlier, case_id])

    def view_ids(self, case_id: int) -> list[str]:
        return list(self._pairs(case_id, self.review.normalized_answers(case_id)))

    def _find(self, view_id: str) -> tuple[int, Case, bool, Pair]:
        """Return (case id, case, whether names may be shown, candidate ids from left to right)."""
        number = view_id.partition("-")[0]
        case_id = int(number) if number.isdecimal() and len(number) < 16 else 0
        case, is_visible = self.review.case(case_id)
        pair = self._pairs(case_id, self.review.normalized_answers(case_id)).get(view_id)
        if pair is None:
            raise NotFoundError("There is no such case.")
        is_swapped = self._keyed_hash(f"{view_id} {self.reviewer}")[0] > "7"
        is_visible = is_visible or bool(case.earlier and self.review.case(case.earlier[0])[1])
        order = case.sides or (pair[::-1] if is_swapped else pair)
        return case_id, case, is_visible and self.is_revealed, order

    def _pairs(self, case_id: int, normalized_answers: Mapping[ResultKey, str]) -> dict[str, Pair]:
        """Return the pairs of candidates that answered the case, keyed and sorted by view id.

        The ids are keyed hashes, because with three candidates even the order of the pairs would hint at who
        is who.
        """
        answered = [
            candidate_id
            for candidate_id in sorted(self._names)
            if (case_id, candidate_id, "plain") in normalized_answers
        ]
        pairs = combinations(answered, 1 if self.review.kind == "chat" or len(self._names) == 1 else 2)
        return dict(sorted((f"{case_id}-{self._keyed_hash(f'{case_id} {pair}')}", pair) for pair in pairs))

    def _keyed_hash(self, text: str) -> str:
        return hmac.digest(self.review.secret.encode(), text.encode(), "sha256").hex()[:12]


_NO_VERDICT = Verdict()


def unchanged(normalized_answers: Mapping[ResultKey, str], case_id: int, candidate_id: int) -> list[Variant]:
    """Return the looking checks in which the candidate gave the same answer as to the plain question."""
    plain = normalized_answers.get((case_id, candidate_id, "plain"))
    return [
        check
        for check in CHECKS
        if plain is not None and normalized_answers.get((case_id, candidate_id, check)) == plain
    ]


def _choice_by_vote(order: Pair) -> dict[Vote, Choice]:
    """Map on-screen votes (left, right) to stored choices (first, second), which go by candidate id."""
    if len(order) == 1:
        return {"left": "first", "bad": "bad"}
    if order[0] < order[1]:
        return {"left": "first", "right": "second", "tie": "tie", "bad": "bad"}
    return {"left": "second", "right": "first", "tie": "tie", "bad": "bad"}


def _normalize_tags(tags: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (" ".join(one_line(tag).casefold().split()) for tag in tags))))
