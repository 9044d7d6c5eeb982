"""From a chat and its next question to exactly what the model will be shown."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from pipeline.conversation import Evidence, Message, Shown, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Report, Showing
from pipeline.evidence.catalog import LONG_SECONDS, Videos
from pipeline.evidence.transcripts import pair_subtitles
from pipeline.planning import timeline
from pipeline.planning.budget import Budget
from pipeline.planning.prompting import as_prompted
from pipeline.planning.retrieval import Awaited, Inquiry
from pipeline.planning.times import videos_meant
from pipeline.store.chats import Turn
from pipeline.strings import well_formed

SPEECH_HEAD_START_SECONDS = 15


@dataclass(frozen=True)
class Plan:
    media: tuple[Shown, ...]
    messages: list[Message]  # as they fit the context, with their evidence written out
    notices: list[str]
    evidence: tuple[Evidence, ...] = ()
    sections: Sequence[timeline.Section] = ()  # for a timeline, which is answered from these instead
    is_compacted: bool = False  # a text or a file of the conversation is left out

    def showing(self, turn_id: int | None = None) -> Showing:
        seen = [s.shown for s in self.sections] or [shown for m in self.messages for shown in m.media]
        return Showing(self.media, tuple(seen), turn_id, self.evidence)


@dataclass(frozen=True)
class Earlier:
    """The conversation before a turn."""

    messages: Sequence[Message]
    uploads: Sequence[Sequence[Upload]]  # by question, subtitles included

    @staticmethod
    def of(turns: Sequence[Turn], system: str) -> "Earlier":
        return Earlier(_messages(turns, well_formed(system).strip()), [turn.uploads for turn in turns])


class Planner:
    """For one turn. It chooses the new files' frames at once, which for a long video takes seconds."""

    def __init__(
        self,
        videos: Videos,
        budget: Budget,
        earlier: Earlier,
        uploads: Sequence[Upload],
        stop: threading.Event,
        report: Report,
    ) -> None:
        self._videos, self._budget, self._stop, self._report = videos, budget, stop, report
        self._earlier = earlier.messages
        self._uploads = [*earlier.uploads, uploads]
        self._subtitles = pair_subtitles(self._uploads)
        chooser = videos.chooser
        self._media, self._notices = budget.plan(
            uploads, chooser.count, lambda upload, count: chooser.overview(upload, count, stop, report)
        )
        self._notices += chooser.notices(self._media)

    def without_question(self) -> Plan:
        messages, _ = self._fit("")
        return Plan(self._media, list(map(as_prompted, messages)), self._notices)

    def start_background_work(self) -> None:
        """A short clip's speech goes before its frames, or the first question would nearly always miss it."""
        for video in (upload for upload in self._uploads[-1] if upload.info.kind == "video"):
            transcript = self._videos.transcripts.get(video, self._subtitles.get(video.id))
            if (video.info.duration or 0) <= LONG_SECONDS:
                transcript.wait(self._stop, self._report, SPEECH_HEAD_START_SECONDS)
            if self._videos.is_long(video):
                self._videos.indexes.get(video)

    def with_question(self, question: str, wait_for: Collection[Awaited]) -> Plan:
        if timeline.is_command(question):
            return self._timeline(question)
        return self.looking_up(question, ("speech", "index"), wait_for)

    def message(self, question: str, evidence: tuple[Evidence, ...] = ()) -> Message:
        return Message("user", question, _pictures(self._media), evidence=evidence)

    def looking_up(self, question: str, sources: Collection[Awaited], wait_for: Collection[Awaited]) -> Plan:
        messages, compacted = self._fit(question)
        inquiry = Inquiry(
            self._videos, self._budget, messages, self._subtitles, sources, wait_for, self._stop, self._report
        )
        if evidence := inquiry.find():
            messages, compacted = self._fit(question, evidence)
            if compacted:  # which took earlier evidence that this question was counting on
                bare = [replace(message, evidence=()) for message in inquiry.messages]
                inquiry = replace(inquiry, messages=bare)
                evidence = inquiry.find()
                messages, compacted = self._fit(question, evidence)
        notices = [*self._notices, *inquiry.notices, *filter(None, [compacted])]
        is_compacted = [(m.text, m.media) for m in messages[:-1]] != [
            (m.text, m.media) for m in self._earlier
        ]
        return Plan(self._media, list(map(as_prompted, messages)), notices, evidence, (), is_compacted)

    def _timeline(self, question: str) -> Plan:
        meant = videos_meant(question, self._uploads)
        if len(meant) != 1:
            advice = f"name one, as in {timeline.COMMAND} {meant[0].name}" if meant else "attach one first"
            raise FrametalkError(f"A timeline is of one video; {advice}.")
        (video,) = meant
        messages, _ = self._fit(timeline.AS_QUESTION)
        shots = self._videos.chooser.shots(video, self._stop, self._report)
        if shots is None:
            return Plan(self._media, list(map(as_prompted, messages)), self._notices)  # it is stopped
        overviews = [s for m in messages for s in m.media if s.upload == video and not s.indices]
        sections = timeline.sections(
            video, shots, overviews[0].times if overviews else (), self._budget.costs.frame_edge
        )
        evidence = Evidence(video, tuple(time for section in sections for time in section.shown.times))
        return Plan(self._media, [], self._notices, (evidence,), sections)

    def _fit(self, question: str, evidence: tuple[Evidence, ...] = ()) -> tuple[list[Message], str | None]:
        return self._budget.fit([*self._earlier, self.message(question, evidence)])


def _messages(turns: Sequence[Turn], system: str) -> list[Message]:
    messages = [Message("system", system)] if system else []
    for turn in turns:
        if timeline.is_command(turn.question):
            messages.append(Message("user", timeline.AS_QUESTION, _pictures(turn.media)))
        else:
            messages.append(Message("user", turn.question, _pictures(turn.media), evidence=turn.evidence))
        # An empty answer is left out, or the model would learn to give one.
        if turn.answer and turn.answer.answer:
            messages.append(Message("assistant", turn.answer.answer, token_ids=turn.answer.token_ids))
    return messages


def _pictures(media: Sequence[Shown]) -> tuple[Shown, ...]:
    return tuple(shown for shown in media if shown.upload.info.kind != "subtitles")
