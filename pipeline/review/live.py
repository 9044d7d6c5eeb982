"""Two candidates answering side by side, over several turns. Each turn is a case of its owner's review."""

import logging
import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from pipeline.chat import checked
from pipeline.conversation import Upload
from pipeline.errors import FrametalkError, gist
from pipeline.events import Event, Progress, Text
from pipeline.review.asking import failure
from pipeline.review.candidates import Candidate
from pipeline.review.grading import words_of
from pipeline.review.judging import Judge, Sheet, Side
from pipeline.review.records import OWNER, Case, Result
from pipeline.review.review import Review
from pipeline.review.service import Workbench
from pipeline.review.store import personal_id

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


class Live:
    def __init__(self, workbench: Workbench) -> None:
        self._workbench = workbench
        self._home = workbench.home
        self._streams: dict[str, Stream] = {}  # each owner's latest
        self._starting = threading.Lock()

    def start(self, owner: str, names: Sequence[str], is_blind: bool, upload_id: str, question: str) -> int:
        """Gives the turn's id."""
        candidates = self._workbench.named(names)
        if len(candidates) != 2:
            raise FrametalkError("Choose two candidates.")
        upload, question = self._home.uploads.get(owner, upload_id), checked(question, ())
        review = self._home.reviews.open(owner, "live", TITLE, personal_id(owner, "live"))
        if is_blind and secrets.randbits(1):
            candidates.reverse()
        case = Case((upload.name,), question, sides=_entered(review, candidates))
        shared = self._home.uploads.share(upload, review.file_owner)
        turn_id = self._ask(review, case, [shared], candidates, in_sight=not is_blind)
        self._home.uploads.discard(owner, [upload])
        return turn_id

    def follow_up(self, owner: str, turn_id: int, question: str) -> int:
        review = self._review(owner)
        last, _ = review.case(turn_id)
        case = replace(last, question=checked(question, ()), earlier=(*last.earlier, turn_id))
        names = {review.add_candidate(c.name, c.record()): c for c in self._workbench.candidates.values()}
        if not set(case.sides) <= set(names):
            raise FrametalkError("A candidate has changed since this comparison began; start a new one.")
        candidates = [names[side] for side in case.sides]
        if in_sight := review.case(case.earlier[0])[1]:  # any vote brings the first turn into sight
            review.show_cases(case.earlier)
        return self._ask(review, case, review.uploads(turn_id)[turn_id], candidates, in_sight)

    def stage(self, owner: str) -> str | None:
        """None when nothing is being answered."""
        stream = self._streams.get(owner)
        return stream.stage if stream and stream.is_running else None

    def turns(self, owner: str, turn_id: int) -> list[Sheet]:
        """Up to that one. A sheet has no id for as long as there is nothing to vote on."""
        review = self._review(owner)
        judge = Judge(review, OWNER)
        return [
            judge.sheet(ids[0]) if (ids := judge.sheet_ids(case_id)) else self._unfinished(review, case_id)
            for case_id in (*review.case(turn_id)[0].earlier, turn_id)
        ]

    def stop(self, owner: str) -> None:
        if stream := self._streams.get(owner):
            stream.stop.set()
            for thread in stream.threads:
                thread.join(5)

    def close(self) -> None:
        for owner in list(self._streams):
            self.stop(owner)

    def _review(self, owner: str) -> Review:
        return self._home.reviews.get(personal_id(owner, "live"))

    def _unfinished(self, review: Review, case_id: int) -> Sheet:
        stream = self._streams.get(review.owner, Stream())
        texts = stream.texts if stream.case_id == case_id and stream.is_running else None
        (case, in_sight), results, names = review.case(case_id), review.results(case_id), review.candidates()
        sides = []
        for one in case.sides:
            result = results.get((case_id, one, "plain"), Result(None, error="This answer was interrupted."))
            if texts is not None:
                sides.append(Side(texts[one], name=names[one] if in_sight else None))
            else:  # with no vote to come, there is nothing left to hide
                sides.append(Side(result.text or "", result.frames, name=names[one], result=result))
        return Sheet("", case, review.uploads(case_id)[case_id], sides)

    def _ask(
        self, review: Review, case: Case, uploads: list[Upload], candidates: list[Candidate], in_sight: bool
    ) -> int:
        with self._starting:
            if self.stage(review.owner):
                raise FrametalkError("Your last question is still being answered.")
            case_id = review.add_case(secrets.token_hex(8), case, uploads, in_sight)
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
        def watch(event: Event) -> None:
            if isinstance(event, Progress):
                stream.stage = event.stage
            elif isinstance(event, Text):
                stream.stage = "Answering"
                stream.texts[side] += event.text

        before = (review.results(case_id).get((case_id, side, "plain")) for case_id in case.earlier)
        earlier = [result.turn for result in before if result and result.turn]
        try:
            with self._workbench.using(candidate, stream.stop, watch) as asker:
                started = time.perf_counter()
                plan = asker.plan(case.question, () if earlier else uploads, watch, earlier, ["speech"])
                result = asker.answer(case.question, plan, started, watch)
        except FrametalkError as error:
            result = failure(error)
        except Exception as error:
            log.exception("A live answer failed")
            result = Result(None, error=f"It could not answer: {gist(error)}.")
        words = None if result.text is None else words_of(result.text)
        review.add_result(stream.case_id, side, "plain", result, words)


def _entered(review: Review, candidates: Sequence[Candidate]) -> tuple[int, ...]:
    return tuple(review.add_candidate(candidate.name, candidate.record()) for candidate in candidates)
