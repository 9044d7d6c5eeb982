"""Two candidates answering side by side, over several turns. Each turn is a case of its owner's review."""

import logging
import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pipeline.conversation import Upload
from pipeline.errors import FrametalkError, error_summary
from pipeline.events import Event, Progress, Text
from pipeline.evidence.source import SourceName
from pipeline.owner import Owner
from pipeline.review.asking import failure, run_turn
from pipeline.review.candidates import Candidate
from pipeline.review.grading import normalize_text
from pipeline.review.judging import CaseView, Judge, Side
from pipeline.review.records import SOLE_REVIEWER, Case, Result
from pipeline.review.review import Review
from pipeline.review.service import ReviewService
from pipeline.review.store import personal_id
from pipeline.store.uploads import UploadStore
from pipeline.turn import clean_question

log = logging.getLogger(__name__)

TITLE = "Live comparisons"


@dataclass
class Stream:
    """One turn that is being answered."""

    case_id: int = 0
    texts: dict[int, str] = field(default_factory=dict)  # by candidate
    threads: list[threading.Thread] = field(default_factory=list)
    stop: threading.Event = field(default_factory=threading.Event)
    stage: str = "Starting"  # of whichever side reported last, so that it gives neither away

    @property
    def is_running(self) -> bool:
        return any(thread.is_alive() for thread in self.threads)


class LiveComparisons:
    def __init__(self, review_service: ReviewService, uploads: UploadStore) -> None:
        self._review_service = review_service
        self._reviews = review_service.reviews
        self._uploads = uploads
        self._streams: dict[Owner, Stream] = {}  # each owner's latest
        self._starting = threading.Lock()

    def start(self, owner: Owner, names: Sequence[str], is_blind: bool, upload_id: str, question: str) -> int:
        """Gives the turn's id."""
        candidates = self._review_service.named(names)
        if len(candidates) != 2:
            raise FrametalkError("Choose two candidates.")
        upload, question = self._uploads.get(owner, upload_id), clean_question(question, ())
        review = self._reviews.open(owner, "live", TITLE, personal_id(owner, "live"))
        if is_blind and secrets.randbits(1):
            candidates.reverse()
        case = Case((upload.name,), question, sides=_entered(review, candidates))
        shared = self._uploads.share(upload, review.file_owner)
        turn_id = self._ask(review, case, [shared], candidates, is_visible=not is_blind)
        self._uploads.discard(owner, [upload])
        return turn_id

    def follow_up(self, owner: Owner, turn_id: int, question: str) -> int:
        review = self._review(owner)
        last, _ = review.case(turn_id)
        case = replace(last, question=clean_question(question, ()), earlier=(*last.earlier, turn_id))
        names = {
            review.add_candidate(c.name, c.record()): c for c in self._review_service.candidates.values()
        }
        if not set(case.sides) <= set(names):
            raise FrametalkError("A candidate has changed since this comparison began; start a new one.")
        candidates = [names[side] for side in case.sides]
        if is_visible := review.case(case.earlier[0])[1]:  # any vote brings the first turn into sight
            review.show_cases(case.earlier)
        return self._ask(review, case, review.uploads(turn_id)[turn_id], candidates, is_visible)

    def stage(self, owner: Owner) -> str | None:
        """None when nothing is being answered."""
        stream = self._streams.get(owner)
        return stream.stage if stream and stream.is_running else None

    def turns(self, owner: Owner, turn_id: int) -> list[CaseView]:
        """Up to that one. A sheet has no id for as long as there is nothing to vote on."""
        review = self._review(owner)
        judge = Judge(review, SOLE_REVIEWER)
        return [
            judge.sheet(ids[0]) if (ids := judge.sheet_ids(case_id)) else self._unfinished(review, case_id)
            for case_id in (*review.case(turn_id)[0].earlier, turn_id)
        ]

    def stop(self, owner: Owner) -> None:
        if stream := self._streams.get(owner):
            stream.stop.set()
            for thread in stream.threads:
                thread.join(5)

    def close(self) -> None:
        for owner in list(self._streams):
            self.stop(owner)

    def _review(self, owner: Owner) -> Review:
        return self._reviews.get(personal_id(owner, "live"))

    def _unfinished(self, review: Review, case_id: int) -> CaseView:
        stream = self._streams.get(review.owner, Stream())
        texts = stream.texts if stream.case_id == case_id and stream.is_running else None
        (case, is_visible), results, names = (
            review.case(case_id),
            review.results(case_id),
            review.candidates(),
        )
        sides = []
        for one in case.sides:
            result = results.get((case_id, one, "plain"), Result(None, error="This answer was interrupted."))
            if texts is not None:
                sides.append(Side(texts[one], name=names[one] if is_visible else None))
            else:  # with no vote to come, there is nothing left to hide
                sides.append(Side(result.text or "", result.frames, name=names[one], result=result))
        return CaseView("", case, review.uploads(case_id)[case_id], sides)

    def _ask(
        self, review: Review, case: Case, uploads: list[Upload], candidates: list[Candidate], is_visible: bool
    ) -> int:
        with self._starting:
            if self.stage(review.owner):
                raise FrametalkError("Your last question is still being answered.")
            case_id = review.add_case(secrets.token_hex(8), case, uploads, is_visible)
            stream = Stream(case_id, dict.fromkeys(case.sides, ""))
            for side, candidate in zip(case.sides, candidates, strict=True):
                arguments = review, case, uploads, side, candidate, stream
                stream.threads.append(threading.Thread(target=self._answer, args=arguments, daemon=True))
                stream.threads[-1].start()
            self._streams[review.owner] = stream
        return case_id

    def _answer(
        self,
        review: Review,
        case: Case,
        uploads: list[Upload],
        side: int,
        candidate: Candidate,
        stream: Stream,
    ) -> None:
        def on_event(event: Event) -> None:
            if isinstance(event, Progress):
                stream.stage = event.stage
            elif isinstance(event, Text):
                stream.stage = "Answering"
                stream.texts[side] += event.text

        before = (review.results(case_id).get((case_id, side, "plain")) for case_id in case.earlier)
        earlier = [result.turn for result in before if result and result.turn]
        try:
            with self._review_service.using(candidate, stream.stop, on_event) as runner:
                started = time.perf_counter()
                turn = runner.plan(
                    case.question, () if earlier else uploads, on_event, earlier, [SourceName.SPEECH]
                )
                result = run_turn(turn, started, on_event)
        except FrametalkError as error:
            result = failure(error)
        except Exception as error:
            log.exception("A live answer failed")
            result = Result(None, error=f"It could not answer: {error_summary(error)}.")
        words = None if result.text is None else normalize_text(result.text)
        review.add_result(stream.case_id, side, "plain", result, words)


def _entered(review: Review, candidates: Sequence[Candidate]) -> tuple[int, ...]:
    return tuple(review.add_candidate(candidate.name, candidate.record()) for candidate in candidates)
