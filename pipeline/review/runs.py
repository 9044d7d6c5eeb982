"""Running a suite: whichever answers are missing, a candidate at a time, each saved as it comes."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import takewhile

from pipeline.conversation import Upload
from pipeline.errors import FrametalkError
from pipeline.events import Progress, ProgressCallback
from pipeline.review import grading
from pipeline.review.asking import CandidateRunner, failure, played_backwards, run_turn
from pipeline.review.candidates import Candidate
from pipeline.review.records import Case, Result, Variant
from pipeline.review.review import Review
from pipeline.turn import PlannedTurn

DEFAULT_BATCH = 8
VARIANTS: tuple[Variant, ...] = ("plain", "reversed", "without_video")

Using = Callable[[Candidate, threading.Event, ProgressCallback], AbstractContextManager[CandidateRunner]]
OnAnswer = Callable[[int, int], None]  # takes the ids of the case and the candidate


@dataclass(frozen=True)
class Question:
    case_id: int
    case: Case
    uploads: Sequence[Upload]
    variant: Variant


def questions_of(review: Review) -> list[Question]:
    """Those about one file stand together, so that its prefix is still in the pool for the next."""
    uploads = review.uploads()
    by_files = defaultdict(list)
    for case_id, case in review.cases().items():
        if not case.error:
            by_files[case.files].append(Question(case_id, case, uploads.get(case_id, []), "plain"))
    return [
        replace(question, variant=variant)
        for questions in by_files.values()
        for variant in _variants(review, questions[0].uploads)
        for question in questions
    ]


def _variants(review: Review, uploads: Sequence[Upload]) -> Sequence[Variant]:
    if not (review.checks_looking and uploads):
        return VARIANTS[:1]
    return VARIANTS if any(upload.info.kind == "video" for upload in uploads) else VARIANTS[::2]


def count_answers(review: Review) -> tuple[int, int]:
    """How many are done, and of how many."""
    wanted = {(q.case_id, one, q.variant) for one in review.candidates() for q in questions_of(review)}
    return len(wanted & review.finished()), len(wanted)


class Run:
    """Another thread may read its fields, and set `stop`."""

    def __init__(self, review: Review, candidates: Sequence[Candidate], batch: int = DEFAULT_BATCH) -> None:
        self.review = review
        self.stop = threading.Event()
        self.stage = Progress("Waiting")
        self.errors: list[str] = []  # of candidates that could not run
        self._batch = batch
        self._candidates = dict(zip(_entered(review, candidates), candidates, strict=True))
        questions, answered = questions_of(review), review.finished()
        self._missing = {
            candidate_id: [q for q in questions if (q.case_id, candidate_id, q.variant) not in answered]
            for candidate_id in self._candidates
        }
        self.total = len(questions) * len(candidates)
        self.done = self._done_before = self.total - sum(map(len, self._missing.values()))
        self._seconds = 0.0  # of answering, without loading
        self._last_at = 0.0
        self._saving = threading.Lock()

    @property
    def seconds_left(self) -> float | None:
        answers = self.done - self._done_before
        return self._seconds / answers * (self.total - self.done) if answers else None

    def work(
        self,
        using: Using,
        on_progress: ProgressCallback = lambda progress: None,
        on_answer: OnAnswer = lambda case_id, candidate_id: None,
    ) -> None:
        def hear(progress: Progress) -> None:
            on_progress(progress)
            self.stage = progress

        for candidate_id, questions in self._missing.items():
            try:
                if questions and not self.stop.is_set():
                    self._work_as(candidate_id, using, hear, on_answer)
            except FrametalkError as error:
                self.errors += [] if self.stop.is_set() else [str(error)]

    def _work_as(
        self, candidate_id: int, using: Using, on_progress: ProgressCallback, on_answer: OnAnswer
    ) -> None:
        def answer(question: Question, turn: PlannedTurn | FrametalkError) -> None:
            started = time.perf_counter()
            result = run_turn(turn, started) if isinstance(turn, PlannedTurn) else failure(turn)
            with self._saving:
                if not self.stop.is_set():  # or it may have been cut short
                    self._save(candidate_id, question, result, started)
                    if question.variant == "plain":
                        on_answer(question.case_id, candidate_id)
                    on_progress(Progress("Answering", self.done, self.total))

        with using(self._candidates[candidate_id], self.stop, on_progress) as runner:
            self._check_model(candidate_id, runner)
            on_progress(Progress("Answering", self.done, self.total))
            self._last_at = time.perf_counter()
            running: set[Future[None]] = set()
            with ThreadPoolExecutor(self._batch) as threads:
                try:
                    for question in takewhile(lambda _: not self.stop.is_set(), self._missing[candidate_id]):
                        running.add(threads.submit(answer, question, _planned(runner, question, on_progress)))
                        if len(running) == self._batch:
                            running = _after_one(running)
                    while running:
                        running = _after_one(running)
                except KeyboardInterrupt:
                    self.stop.set()  # or leaving the pool would wait for whole answers
                    raise

    def _save(self, candidate_id: int, question: Question, result: Result, started: float) -> None:
        now = time.perf_counter()
        # Not the wait for a transcript or an index, which only the first candidate has.
        result = replace(result, seconds=now - max(started, self._last_at))
        normalized = None if result.text is None else grading.normalize_answer(question.case, result.text)
        self.review.add_result(question.case_id, candidate_id, question.variant, result, normalized)
        self.done, self._seconds, self._last_at = self.done + 1, self._seconds + now - self._last_at, now

    def _check_model(self, candidate_id: int, runner: CandidateRunner) -> None:
        before, now = self.review.model_of(candidate_id), runner.turns.answerer.identity
        for name in ("revision", "backend", "quantize") if before else ():
            if getattr(before, name) != getattr(now, name):
                raise _changed(runner.candidate, name, getattr(before, name), getattr(now, name))


def _planned(
    runner: CandidateRunner, question: Question, on_progress: ProgressCallback
) -> PlannedTurn | FrametalkError:
    """On one thread, so that two questions never choose the same video's frames at once."""
    try:
        uploads = () if question.variant == "without_video" else question.uploads
        turn = runner.plan(grading.as_asked(question.case), uploads, on_progress)
        return played_backwards(turn) if question.variant == "reversed" else turn
    except FrametalkError as error:
        return error


def _after_one(running: set[Future[None]]) -> set[Future[None]]:
    ended, rest = wait(running, return_when=FIRST_COMPLETED)
    for future in ended:
        future.result()
    return rest


def _entered(review: Review, candidates: Sequence[Candidate]) -> list[int]:
    """Their ids. Under one name, answers are never mixed from two checkpoints or settings."""
    records = {candidate.name: candidate.record() for candidate in candidates}
    for candidate in candidates:
        for name, before in review.answered_as(candidate.name).items():
            if before != (now := records[candidate.name].get(name)):
                raise _changed(candidate, name, before, now)
    return review.set_candidates(records)


def _changed(candidate: Candidate, name: str, before: object, now: object) -> FrametalkError:
    what = "its files have changed since" if name == "files" else f"its {name} was {before} then, not {now}"
    return FrametalkError(f"This review has answers from {candidate.name}, and {what}; start a new review.")
