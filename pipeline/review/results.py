"""All of a review, read once, and what it adds up to."""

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

NARROW = 0.1  # an interval within this of an even split shows that there is little to choose


@dataclass(frozen=True)
class Matchup:
    """Two candidates, counted in cases: by the reviewers' votes, and by the suite's right answers."""

    names: tuple[str, str]
    outcomes: Counter[Choice]
    only_right: tuple[int, int]
    sighted: int  # votes that were cast after a reveal

    @cached_property
    def wins(self) -> Rate | None:
        """The first one's, of the cases that either won."""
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
            return f"{self.names[rate.share < 0.5]} {better}."
        is_narrow = rate and all(abs(end - 0.5) < NARROW for end in rate.interval)
        return "There is no clear difference." if is_narrow else unknown


@dataclass(frozen=True)
class CandidateSummary:
    name: str
    sample: Turn | None  # for its model and settings
    answers: int
    failures: int
    accuracy: Rate | None
    accuracy_by_tag: dict[str, Rate]
    approval: Rate | None  # of its answers that were judged alone
    unchanged: dict[Variant, Rate]
    failure_tags: Counter[str]  # in cases
    seconds: float | None
    ttft_s: float | None
    tokens_per_s: float | None


class ReviewResults:
    def __init__(self, review: Review, case_id: int | None = None) -> None:
        self.review = review
        self.names = review.candidates()
        self.cases = review.cases() if case_id is None else {case_id: review.case(case_id)[0]}
        self.normalized_answers, self.results = review.normalized_answers(case_id), review.results(case_id)
        self.verdicts: dict[tuple[int, Pair], dict[str, Verdict]] = defaultdict(dict)  # then by reviewer
        for (judged, pair, reviewer), verdict in review.verdicts(case_id).items():
            if judged in self.cases and set(pair) <= set(self.names):
                self.verdicts[judged, pair][reviewer] = verdict

    def is_correct(self, case_id: int, candidate_id: int) -> bool | None:
        return is_correct(self.cases[case_id], self.normalized_answers.get((case_id, candidate_id, "plain")))

    @cached_property
    def outcomes(self) -> dict[tuple[int, Pair], Choice]:
        """One a case, by majority: three reviewers of one case are not three trials."""
        outcomes: dict[tuple[int, Pair], Choice] = {}
        for (case_id, pair), verdicts in self.verdicts.items():
            votes = Counter(verdict.choice for verdict in verdicts.values() if verdict.choice)
            match votes.most_common(2):
                case [(_, most), (_, next_most)] if most == next_most:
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
        return [one for one in summaries if one.answers or one.failures or self.review.kind == "run"]

    def _both_answered(self, case_id: int, pair: Pair) -> bool:
        return all((case_id, one, "plain") in self.normalized_answers for one in pair)

    def _matchup(self, first: int, second: int) -> Matchup:
        grades = Counter((self.is_correct(case, first), self.is_correct(case, second)) for case in self.cases)
        verdicts = [
            v for key, own in self.verdicts.items() if key[1] == (first, second) for v in own.values()
        ]
        return Matchup(
            (self.names[first], self.names[second]),
            Counter(choice for (_, pair), choice in self.outcomes.items() if pair == (first, second)),
            only_right=(grades[True, False], grades[False, True]),
            sighted=sum(bool(verdict.choice) and not verdict.is_blind for verdict in verdicts),
        )

    def _summary(self, one: int) -> CandidateSummary:
        results = [result for case in self.cases if (result := self.results.get((case, one, "plain")))]
        turns = [result.turn for result in results if result.turn]
        dones = [turn.answer for turn in turns if turn.answer]
        seconds = [result.seconds for result in results if result.turn and result.seconds is not None]
        grades = {case: grade for case in self.cases if (grade := self.is_correct(case, one)) is not None}
        by_tag = defaultdict(list)
        for case, grade in grades.items():
            for tag in self.cases[case].tags:
                by_tag[tag].append(grade)
        checked = {
            check: [
                check in unchanged(self.normalized_answers, case, one)
                for case in self.cases
                if (case, one, check) in self.normalized_answers
            ]
            for check in CHECKS
        }
        tagged = {
            (case, tag)
            for (case, pair), verdicts in self.verdicts.items()
            for verdict in verdicts.values()
            for tag in dict(zip(pair, verdict.tags, strict=False)).get(one, ())
        }
        return CandidateSummary(
            self.names[one],
            sample=next(iter(turns), None),
            answers=len(turns),
            failures=len(results) - len(turns),
            accuracy=_share(grades.values()),
            accuracy_by_tag={tag: Rate(sum(own), len(own)) for tag, own in sorted(by_tag.items())},
            approval=_share(
                choice == "first" for (_, pair), choice in self.outcomes.items() if pair == (one,)
            ),
            unchanged={check: rate for check, flags in checked.items() if (rate := _share(flags))},
            failure_tags=Counter(tag for _, tag in tagged),
            seconds=fmean(seconds) if seconds else None,
            ttft_s=_median(done.ttft_s for done in dones),
            tokens_per_s=_median(done.tokens_per_s for done in dones),
        )


def _rate(hits: int, trials: int) -> Rate | None:
    return Rate(hits, trials) if trials else None


def _share(flags: Iterable[bool]) -> Rate | None:
    flags = list(flags)
    return _rate(sum(flags), len(flags))


def _median(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return median(known) if known else None
