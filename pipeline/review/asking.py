"""One question to one candidate, as it stands or with its video taken away or reversed."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pipeline.conversation import Message, Shown, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Done, Event, Notice, Report
from pipeline.evidence.catalog import Videos
from pipeline.media.source import UnreadableError
from pipeline.planning import timeline
from pipeline.planning.planner import Earlier, Plan, Planner
from pipeline.planning.retrieval import Awaited
from pipeline.review.candidates import Candidate
from pipeline.review.records import Result
from pipeline.store.chats import Turn

if TYPE_CHECKING:
    from pipeline.answerers.engine import Answerer


@dataclass(frozen=True)
class Asker:
    candidate: Candidate
    answerer: "Answerer"
    videos: Videos
    stop: threading.Event

    def plan(
        self,
        question: str,
        uploads: Sequence[Upload],
        report: Report,
        earlier: Sequence[Turn] = (),
        wait_for: Collection[Awaited] = ("speech", "index"),
    ) -> Plan:
        if timeline.is_command(question):
            raise FrametalkError(f"{timeline.COMMAND} is for the chat; a review takes questions.")
        system, budget = self.candidate.answering.system, self.answerer.budget
        planner = Planner(self.videos, budget, Earlier.of(earlier, system), uploads, self.stop, report)
        return planner.with_question(question, wait_for)

    def answer(
        self, question: str, plan: Plan, started: float, watch: Callable[[Event], None] = lambda event: None
    ) -> Result:
        settings = self.candidate.answering.with_seed()
        done, notices = Done("", "stopped"), list(plan.notices)
        try:
            with closing(self.answerer.answer(plan.messages, settings, self.stop, started)) as events:
                for event in events:
                    watch(event)
                    if isinstance(event, Notice):
                        notices.append(event.text)
                    elif isinstance(event, Done):
                        done = replace(event, notices=tuple(notices))
        except FrametalkError as error:
            return failure(error)
        record = self.candidate.record() | settings.model_dump() | {"context": self.answerer.budget.context}
        turn = Turn(0, question, plan.media, self.answerer.identity, record, time.time(), done, plan.evidence)
        return Result(turn, self.answerer.render(plan.messages), frames_of(plan.showing().in_context))


def failure(error: FrametalkError) -> Result:
    return Result(None, error=str(error), is_final=isinstance(error, UnreadableError))


def frames_of(media: Sequence[Shown]) -> tuple[tuple[str, float], ...]:
    pictures = (shown for shown in media if shown.upload.info.kind != "subtitles")
    return tuple((shown.upload.sha256, time) for shown in pictures for time in shown.times or (0.0,))


def played_backwards(plan: Plan) -> Plan:
    """The times that a family writes beside the frames still count up, or they would give it away."""

    def backwards(message: Message) -> Message:
        media = (replace(s, times=s.times[::-1], indices=s.indices[::-1]) for s in message.media)
        return replace(message, media=tuple(media))

    if not any(len(shown.times) > 1 for message in plan.messages for shown in message.media):
        raise UnreadableError("the video backwards", "only one frame is shown")
    return replace(plan, messages=list(map(backwards, plan.messages)))
