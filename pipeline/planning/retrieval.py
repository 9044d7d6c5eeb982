"""Looking up what one question needs. What it finds goes into that turn, so earlier turns stay cached."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pipeline.conversation import Evidence, Message, Passage, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Report
from pipeline.evidence import keyword_search as words
from pipeline.evidence.catalog import Videos
from pipeline.evidence.frames import Span
from pipeline.evidence.index import LEAST_LEAD, Hit
from pipeline.planning import evidence_budget as room
from pipeline.planning import times
from pipeline.planning.budget import Budget
from pipeline.planning.prompting import as_line
from pipeline.runtime.tasks import Task
from pipeline.strings import clock

Awaited = Literal["speech", "index"]

MOMENTS = 3
NEAR_BEST = 3.0  # in SigLIP's logits: a worse match is not worth a frame's encoding
SPAN_FRAMES = 8  # for all the times that one question names
RELEVANT_PASSAGES = 4  # each comes with its neighbours
LATE_SECONDS = 0.5  # a player rounds its length, so a time may lie this far past the end
NEARBY_SECONDS = 2  # speech this close to a named time belongs to it


@dataclass
class Inquiry:
    """One search for one question."""

    videos: Videos
    budget: Budget
    messages: Sequence[Message]  # as they fit the context; the last is the question
    subtitles: dict[str, Upload]  # by video's id
    sources: Collection[Awaited]  # "index" stands for all frames beyond the overview
    wait_for: Collection[Awaited]
    stop: threading.Event
    report: Report
    notices: list[str] = field(init=False, default_factory=list)

    def find(self) -> tuple[Evidence, ...]:
        question = self.messages[-1]
        uploads = [[shown.upload for shown in message.media] for message in self.messages]
        videos = {upload.sha256: upload for own in uploads for upload in own if upload.info.kind == "video"}
        spans = {video.sha256: self._spans(video) for video in times.videos_meant(question.text, uploads)}
        # A question that points at a time or a region needs no search for its place.
        is_pointing = any(spans.values()) or any(upload.info.origin for upload in uploads[-1])
        keywords = [] if is_pointing else words.keywords(question.text)

        wanted, hits = [], []
        for sha256, video in videos.items():
            own = spans.get(sha256, [])
            wanted.append(want := room.Wanted(video))
            for span in own if "index" in self.sources else ():
                want.times += self._frames(video, span, SPAN_FRAMES // len(own))
            if "speech" in self.sources:
                self._add_speech(want, own, keywords)
            if "index" in self.sources and self.videos.is_long(video):
                hits += [(hit, want) for hit in self._moments(video, keywords)]

        best = sorted(hits, key=lambda pair: -pair[0].score)[:MOMENTS]
        for hit, want in best:
            if hit.score > best[0][0].score - NEAR_BEST:
                want.times.append(hit.time)
        evidence, notices = room.within(self.budget.evidence_room(self.messages), wanted, self.budget)
        self.notices += notices
        return evidence

    def _spans(self, video: Upload) -> list[Span]:
        duration = video.info.duration or 0
        named = times.spans_in(self.messages[-1].text, duration)[:SPAN_FRAMES]
        if late := [start for start, _ in named if start > duration + LATE_SECONDS]:
            self.notices.append(f"{video.name} is {clock(duration)} long, so it has no {clock(late[0])}.")
        return [(min(start, duration), min(end, duration)) for start, end in named if start not in late]

    def _frames(self, video: Upload, span: Span, most: int) -> list[float]:
        start, end = span
        if start < end:
            return self._choose(video, span, min(max(round(end - start), 2), most))
        # A second to either side shows what moves.
        around = [time for time in (start, start + 1, start - 1) if 0 <= time <= (video.info.duration or 0)]
        return [frame for time in around[:most] for frame in self._choose(video, (time, time), 1)]

    def _choose(self, video: Upload, span: Span, count: int) -> list[float]:
        return list(self.videos.chooser.choose(video, span, count, self.stop, self.report))

    def _add_speech(self, want: room.Wanted, spans: list[Span], keywords: list[str]) -> None:
        video = want.video
        task = self.videos.transcripts.get(video, self.subtitles.get(video.id))
        is_whole = self._is_whole(task, "speech")
        if task.error:
            self.notices.append(f"The speech in {video.name} could not be transcribed. {task.error}")
        elif not is_whole:
            self.notices.append(
                f"The transcript of {video.name} is not ready, so this answer may miss what is said."
            )

        said = task.result
        matches = words.matching(said, keywords)[:RELEVANT_PASSAGES]
        order = [*matches, *(index + side for index in matches for side in (1, -1))]
        want.passages = [said[index] for index in order if 0 <= index < len(said)]
        want.passages += [passage for passage in said if any(_is_near(passage, span) for span in spans)]

        earlier = [found for message in self.messages for found in message.evidence]
        known = {
            passage for found in earlier if found.upload.sha256 == video.sha256 for passage in found.passages
        }
        if is_whole and self.budget.holds_whole("".join(map(as_line, said))):
            want.passages += [passage for passage in said if passage not in known]
        elif not (want.passages or known or spans):  # a general question: a little of every part
            want.passages = [said[index] for index in _spread(len(said))]

        if matches and "index" in self.sources and self.videos.is_long(video):
            middle = (said[matches[0]].start + said[matches[0]].end) / 2
            want.times += self._choose(video, (middle, middle), 1)

    def _moments(self, video: Upload, keywords: list[str]) -> list[Hit]:
        task = self.videos.indexes.get(video)  # even without keywords, for the questions to come
        if not keywords:
            return []
        if not self._is_whole(task, "index") and not task.error:
            self.notices.append(
                f"{video.name} is still being indexed, so this answer may miss a short moment."
            )
        try:
            hits, error = self.videos.indexes.search(task.result, " ".join(keywords), MOMENTS), task.error
        except FrametalkError as failure:
            hits, error = [], str(failure)
        if error:
            self.notices.append(f"{video.name} could not be searched. {error}")
        return [hit for hit in hits if hit.lead >= LEAST_LEAD]

    def _is_whole(self, task: Task, what: Awaited) -> bool:
        if what in self.wait_for:
            task.wait(self.stop, self.report)
        return task.ended.is_set() and not task.error and not task.is_cancelled


def _is_near(passage: Passage, span: Span) -> bool:
    return passage.start <= span[1] + NEARBY_SECONDS and passage.end >= span[0] - NEARBY_SECONDS


def _spread(count: int) -> list[int]:
    """0 to `count`, in an order of which any beginning is evenly spread."""
    return sorted(range(count), key=lambda index: f"{index:020b}"[::-1])
