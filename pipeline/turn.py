"""Plans one turn, answers it and collects its notices. The chat, the API and reviews all go through here."""

import threading
from collections.abc import Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from pipeline.answerers.base import Answerer, AnswerRequest
from pipeline.conversation import Message, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Done, Event, Notice, ProgressCallback, Text
from pipeline.evidence.catalog import EvidenceCatalog
from pipeline.evidence.source import SourceName
from pipeline.planning import timeline
from pipeline.planning.budget import Budget
from pipeline.planning.planner import Conversation, Plan, Planner
from pipeline.settings import MAX_TEXT_CHARACTERS, AnswerSettings, Detail
from pipeline.strings import well_formed

MAX_FILES = 32  # in one message
ALL_SOURCES = tuple(SourceName)


@dataclass(frozen=True)
class TurnRequest:
    question: str
    uploads: Sequence[Upload]
    earlier: Conversation
    settings: AnswerSettings
    detail: Detail
    sources: Collection[SourceName] = ALL_SOURCES  # where evidence may be retrieved from
    wait_for: Collection[str] = ()  # the sources whose tracks must be finished before the answer starts
    runs_commands: bool = False  # otherwise "/timeline" is an ordinary question


@dataclass
class PlannedTurn:
    """A turn that is ready to be answered."""

    request: TurnRequest
    plan: Plan
    answerer: Answerer
    recorded_settings: dict[str, Any]  # everything that is needed to repeat the answer
    stop: threading.Event
    # The answer so far, with its notices. It is valid however `stream` ends: finished, closed or failed.
    done: Done = field(default=Done(answer="", finish="stopped"), init=False)

    def stream(self, started: float) -> Generator[Event, None, None]:
        """Yield every event but `Done`, which is left in `done`. `started` is a `time.perf_counter` value."""
        notices: list[str] = []
        try:
            with closing(self._events(started)) as events:
                for event in events:
                    match event:
                        case Done():
                            self.done = event
                            continue
                        case Text():
                            self.done = replace(self.done, answer=self.done.answer + event.text)
                        case Notice():
                            notices.append(event.text)
                    yield event
        except FrametalkError as error:
            notices.append(str(error))
            raise
        finally:
            self.done = replace(self.done, notices=tuple(notices))

    def _events(self, started: float) -> Generator[Event, None, None]:
        yield from map(Notice, self.plan.notices)
        request = AnswerRequest(self.plan.messages, self.request.settings, self.request.detail, started)
        if self.plan.sections:
            yield from timeline.describe(self.answerer, self.plan.sections, request, self.stop)
        else:
            yield from self.answerer.answer(request, self.stop)


@dataclass(frozen=True)
class TurnRunner:
    """A loaded model, together with the evidence sources and the settings that it is used with."""

    answerer: Answerer
    catalog: EvidenceCatalog
    described_settings: dict[str, Any]  # from `describe_settings`

    def plan(self, request: TurnRequest, stop: threading.Event, on_progress: ProgressCallback) -> PlannedTurn:
        request = replace(request, settings=request.settings.with_seed())
        planner = self._planner(request, stop, on_progress)
        if request.runs_commands and timeline.is_command(request.question):
            plan = planner.plan_timeline(request.question)
        else:
            plan = planner.plan_question(request.question, request.sources, request.wait_for)
        recorded_settings = {
            **self.described_settings,
            **request.settings.model_dump(mode="json"),
            "detail": request.detail,
            "context": self.answerer.context,
        }
        return PlannedTurn(request, plan, self.answerer, recorded_settings, stop)

    def prefill(
        self, request: TurnRequest, stop: threading.Event, on_progress: ProgressCallback
    ) -> Generator[Event, None, None]:
        """Encode and prefill the request's files, and start their tracks. The question is not used."""
        planner = self._planner(request, stop, on_progress)
        plan = planner.plan_prefill()
        yield plan.showing()
        yield from map(Notice, plan.notices)
        planner.start_tracks()
        if plan.messages[-1].media:
            with closing(self.answerer.prefill(plan.messages, stop)) as events:
                yield from (event for event in events if not isinstance(event, Done))

    def message(self, request: TurnRequest, stop: threading.Event) -> Message:
        """Return the question as a message with its frames selected, and without any evidence."""
        return self._planner(request, stop, lambda progress: None).message(request.question)

    def _planner(self, request: TurnRequest, stop: threading.Event, on_progress: ProgressCallback) -> Planner:
        budget = Budget(self.answerer.costs, self.answerer.context, request.detail)
        return Planner(self.catalog, budget, request.earlier, request.uploads, stop, on_progress)


def clean_question(question: str, files: Sequence[object]) -> str:
    """Refuse a message that is empty or over a limit. Return its text, normalized."""
    if len(question) > MAX_TEXT_CHARACTERS:
        raise FrametalkError(f"This message is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    if not question.strip() and not files:
        raise FrametalkError("The question is empty.")
    check_file_count(files)
    return well_formed(question).replace("\r\n", "\n").strip()


def check_file_count(files: Sequence[object]) -> None:
    if len(files) > MAX_FILES:
        raise FrametalkError(f"A message can have at most {MAX_FILES} files, and this one has {len(files)}.")
