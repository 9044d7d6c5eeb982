"""Loads a whole review once, and computes its statistics."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from statistics import fmean, median

from pipeline.events import Turn
from pipeline.review.grading import is_correct
from pipeline.review.judging import CHECKS, unchanged
from pipeline.review.rates import Rate
from pipeline.review.records import Choice, Pair, Variant, Verdict
from pipeline.review.review import Review

EQUIVALENCE_MARGIN = 0.1  # a confidence interval this close to 50% means "no clear difference"


@dataclass(frozen=True)
class Matchup:
    """A head-to-head comparison of two candidates, by reviewers' votes and by accuracy, counted in cases."""

    names: tuple[str, str]
    outcomes: Counter[Choice]
    only_right: tuple[int, int]  # for each candidate, the cases that it alone answered correctly
    non_blind_votes: int  # votes that were cast after a reveal

    @cached_property
    def wins(self) -> Rate | None:
        """The first candidate's win rate, over the cases that one of the two won."""
        return _rate(self.outcomes["first"], self.outcomes["first"] + self.outcomes["second"])

    @property
    def by_votes(self) -> str:
        return self._conclusion(self.wins, "is preferred", "Too few votes to tell.")

    @property
    def by_accuracy(self) -> str:
        rate = _rate(self.only_right[0], sum(self.only_right))
        return self._conclusion(rate, "is right more often", "Too few such cases to tell.")

    def _conclusion(self, rate: Rate | None, better: str, unknown: str) -> str:
        if rate and rate.is_decided:
            winner = self.names[1] if rate.share < 0.5 else self.names[0]
            return f"{winner} {better}."
        is_narrow = rate and all(abs(end - 0.5) < EQUIVALENCE_MARGIN for end in rate.interval)
        return "There is no clear difference." if is_narrow else unknown


@dataclass(frozen=True)
class CandidateSummary:
    name: str
    sample: Turn | None  # one of its turns, from which to read the model and the settings
    answers: int
    failures: int
    accuracy: Rate | None
    accuracy_by_tag: dict[str, Rate]
    approval: Rate | None  # the share rated good, among its answers that were judged alone
    unchanged: dict[Variant, Rate]
    failure_tags: Counter[str]  # the number of cases with each tag
    seconds: float | None
    ttft_s: float | None
    tokens_per_s: float | None


class ReviewResults:
    def __init__(self, review: Review, case_id: int | None = None) -> None:
        self.review = review
        self.names = review.candidates()
        self.cases = review.cases() if case_id is None else {case_id: review.case(case_id)[0]}
        self.normalized_answers, self.results = review.normalized_answers(case_id), review.results(case_id)
        # Keyed by (case id, pair), and then by reviewer.
        self.verdicts: dict[tuple[int, Pair], dict[str, Verdict]] = defaultdict(dict)
        for (judged_case_id, pair, reviewer), verdict in review.verdicts(case_id).items():
            if judged_case_id in self.cases and set(pair) <= set(self.names):
                self.verdicts[judged_case_id, pair][reviewer] = verdict

    def is_correct(self, case_id: int, candidate_id: int) -> bool | None:
        return is_correct(self.cases[case_id], self.normalized_answers.get((case_id, candidate_id, "plain")))

    @cached_property
    def outcomes(self) -> dict[tuple[int, Pair], Choice]:
        """The majority vote for each case and pair. Three reviewers of one case are one trial, not three."""
        outcomes: dict[tuple[int, Pair], Choice] = {}
        for (case_id, pair), verdicts in self.verdicts.items():
            votes = Counter(verdict.choice for verdict in verdicts.values() if verdict.choice)
            match votes.most_common(2):
                case [(_, top_count), (_, second_count)] if top_count == second_count:
                    outcomes[case_id, pair] = "tie"
                case [(choice, _), *_]:
                    outcomes[case_id, pair] = choice
        return outcomes

    def matchups(self) -> list[Matchup]:
        pairs = combinations(sorted(self.names), 2)
        return [
            self._matchup(*pair)
            for pair in pairs
            if any(self._both_answered(case, pair) for case in self.cases)
        ]

    def summaries(self) -> list[CandidateSummary]:
        summaries = map(self._summary, self.names)
        return [
            summary
            for summary in summaries
            if summary.answers or summary.failures or self.review.kind == "run"
        ]

    def _both_answered(self, case_id: int, pair: Pair) -> bool:
        return all((case_id, candidate_id, "plain") in self.normalized_answers for candidate_id in pair)

    def _matchup(self, first: int, second: int) -> Matchup:
        grades = Counter((self.is_correct(case, first), self.is_correct(case, second)) for case in self.cases)
        verdicts = [
            v
            for key, by_reviewer in self.verdicts.items()
            if key[1] == (first, second)
            for v in by_reviewer.values()
        ]
        return Matchup(
            (self.names[first], self.names[second]),
            Counter(choice for (_, pair), choice in self.outcomes.items() if pair == (first, second)),
            only_right=(grades[True, False], grades[False, True]),
            non_blind_votes=sum(bool(verdict.choice) and not verdict.is_blind for verdict in verdicts),
        )

    def _summary(self, candidate_id: int) -> CandidateSummary:
        results = [
            result for case in self.cases if (result := self.results.get((case, candidate_id, "plain")))
        ]
        turns = [result.turn for result in results if result.turn]
        answers = [turn.answer for turn in turns if turn.answer]
        seconds = [result.seconds for result in results if result.turn and result.seconds is not None]
        grades = {
            case: grade for case in self.cases if (grade := self.is_correct(case, candidate_id)) is not None
        }
        by_tag = defaultdict(list)
        for case, grade in grades.items():
            for tag in self.cases[case].tags:
                by_tag[tag].append(grade)
        unchanged_flags = {
            check: [
                check in unchanged(self.normalized_answers, case, candidate_id)
                for case in self.cases
                if (case, candidate_id, check) in self.normalized_answers
            ]
            for check in CHECKS
        }
        tagged = {
            (case, tag)
            for (case, pair), verdicts in self.verdicts.items()
            for verdict in verdicts.values()
            for tag in dict(zip(pair, verdict.tags, strict=False)).get(candidate_id, ())
        }
        return CandidateSummary(
            self.names[candidate_id],
            sample=next(iter(turns), None),
            answers=len(turns),
            failures=len(results) - len(turns),
            accuracy=_share(grades.values()),
            accuracy_by_tag={
                tag: Rate(sum(tag_grades), len(tag_grades)) for tag, tag_grades in sorted(by_tag.items())
            },
            approval=_share(
                choice == "first" for (_, pair), choice in self.outcomes.items() if pair == (candidate_id,)
            ),
            unchanged={check: rate for check, flags in unchanged_flags.items() if (rate := _share(flags))},
            failure_tags=Counter(tag for _, tag in tagged),
            seconds=fmean(seconds) if seconds else None,
            ttft_s=_median(answer.ttft_s for answer in answers),
            tokens_per_s=_median(answer.tokens_per_s for answer in answers),
        )


def _rate(hits: int, trials: int) -> Rate | None:
    return Rate(hits, trials) if trials else None


def _share(flags: Iterable[bool]) -> Rate | None:
    flags = list(flags)
    return _rate(sum(flags), len(flags))


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
