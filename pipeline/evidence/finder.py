"""Looking up what one question needs. What it finds goes into that turn, so earlier turns stay cached."""

import threading
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pipeline.background import Task
from pipeline.budget import Budget
from pipeline.conversation import Evidence, Message, Passage, Shown, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Report
from pipeline.evidence import times, words
from pipeline.evidence.index import Hit, Indexes
from pipeline.evidence.prompting import as_line
from pipeline.evidence.transcripts import Transcripts
from pipeline.media.chooser import FrameChooser
from pipeline.text import clock

Awaited = Literal["speech", "index"]

LONG_SECONDS = 60  # up to this, an overview covers a video well enough
MOMENTS = 3
SPAN_FRAMES = 8  # for all the times that one question names
RELEVANT_PASSAGES = 4  # each comes with its neighbours
HEADING_TOKENS = 16
# In SigLIP's logits. A frame is a moment if it matches this much better than the video's usual frame, and
# nearly as well as the best.
LEAST_LEAD = 4.0
NEAR_BEST = 3.0


@dataclass(frozen=True)
class Inquiry:
    """One question, and what is known around it."""

    messages: Sequence[Message]  # as they fit the context; the last is the question
    subtitles: dict[str, Upload]  # by video's id
    budget: Budget
    stop: threading.Event
    report: Report
    wait_for: Collection[Awaited] = ()


@dataclass
class Wanted:
    """Of one video, the most important first."""

    video: Upload
    times: list[float] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)


class Finder:
    def __init__(self, chooser: FrameChooser, transcripts: Transcripts, indexes: Indexes) -> None:
        self._chooser = chooser
        self._transcripts = transcripts
        self._indexes = indexes

    def is_long(self, video: Upload) -> bool:
        return (video.info.duration or 0) > max(LONG_SECONDS, 2 * self._chooser.count(video))

    def find(self, inquiry: Inquiry) -> tuple[tuple[Evidence, ...], list[str]]:
        """The evidence, cut to the room that there is, and notices."""
        question = inquiry.messages[-1].text
        by_message = [[shown.upload for shown in message.media] for message in inquiry.messages]
        videos = list(
            {u.sha256: u for uploads in by_message for u in uploads if u.info.kind == "video"}.values()
        )
        notices: list[str] = []

        spans = {}
        for video in times.videos_meant(question, by_message):
            duration = video.info.duration or 0
            named = times.spans_in(question, duration)[:SPAN_FRAMES]
            spans[video.sha256] = [
                (start, min(end, duration)) for start, end in named if start <= duration + 0.5
            ]
            if late := [start for start, _ in named if start > duration + 0.5]:
                notices.append(f"{video.name} is {clock(duration)} long, so it has no {clock(late[0])}.")
        names_times = any(spans.values())

        wanted, hits = [], []
        for video in videos:
            wanted.append(want := Wanted(video))
            own = spans.get(video.sha256, [])
            for span in own:
                want.times += self._frames_of(video, span, SPAN_FRAMES // len(own), inquiry)
            self._add_speech(want, own, inquiry, notices, with_frame=not names_times)
            if self.is_long(video):
                hits += [
                    (hit, want)
                    for hit in self._moments(video, "" if names_times else question, inquiry, notices)
                ]

        best = sorted(hits, key=lambda pair: -pair[0].score)[:MOMENTS]
        for hit, want in best:
            if hit.score > best[0][0].score - NEAR_BEST:
                want.times.append(hit.time)
        return _within_room(wanted, inquiry, notices), notices

    def _frames_of(
        self, video: Upload, span: tuple[float, float], most: int, inquiry: Inquiry
    ) -> Iterable[float]:
        start, end = span
        if start == end:  # that time, and a second to either side so that it moves
            around = [
                time
                for time in (start, start + 1, start - 1)
                if 0 <= time <= (video.info.duration or 0) + 0.5
            ]
            spans, count = [(time, time) for time in around[:most]], 1
        else:
            spans, count = [span], min(max(round(end - start), 2), most)
        return [
            t
            for span in spans
            for t in self._chooser.choose(video, span, count, inquiry.stop, inquiry.report)
        ]

    def _add_speech(
        self,
        want: Wanted,
        spans: list[tuple[float, float]],
        inquiry: Inquiry,
        notices: list[str],
        with_frame: bool,
    ) -> None:
        video = want.video
        task = self._transcripts.get(video, inquiry.subtitles.get(video.id))
        is_whole = _settled(task, "speech", inquiry)
        if task.error:
            notices.append(f"The speech in {video.name} could not be transcribed. {task.error}")
        elif not is_whole:
            notices.append(
                f"The transcript of {video.name} is not ready, so this answer may miss what is said."
            )

        said = task.result
        seen = {
            p
            for m in inquiry.messages
            for e in m.evidence
            if e.upload.sha256 == video.sha256
            for p in e.passages
        }
        matches = (
            []
            if spans
            else words.matching(said, words.keywords(inquiry.messages[-1].text))[:RELEVANT_PASSAGES]
        )
        if spans:
            want.passages = [
                p for p in said if any(p.start <= end + 2 and p.end >= start - 2 for start, end in spans)
            ]
        elif matches:
            order = [*matches, *(index + side for index in matches for side in (1, -1))]
            want.passages = [said[index] for index in dict.fromkeys(order) if 0 <= index < len(said)]
        if is_whole and inquiry.budget.holds_whole("".join(map(as_line, said))):
            want.passages += [passage for passage in said if passage not in seen]
        elif not want.passages and not seen:  # a general question: a little of every part
            want.passages = [said[index] for index in _spread(len(said))]
        if matches and with_frame and self.is_long(video):
            middle = (said[matches[0]].start + said[matches[0]].end) / 2
            want.times += self._chooser.choose(video, (middle, middle), 1, inquiry.stop, inquiry.report)

    def _moments(self, video: Upload, question: str, inquiry: Inquiry, notices: list[str]) -> list[Hit]:
        task = self._indexes.get(video)
        query = " ".join(words.keywords(question))
        if not query:
            return []
        if not _settled(task, "index", inquiry) and not task.error:
            notices.append(f"{video.name} is still being indexed, so this answer may miss a short moment.")
        try:
            hits, error = self._indexes.search(task.result, query, MOMENTS), task.error
        except FrametalkError as failure:
            hits, error = [], str(failure)
        if error:
            notices.append(f"{video.name} could not be searched. {error}")
        return [hit for hit in hits if hit.lead >= LEAST_LEAD]


def _settled(task: Task, what: Awaited, inquiry: Inquiry) -> bool:
    if what in inquiry.wait_for:
        task.wait(inquiry.stop, inquiry.report)
    return task.ended.is_set() and not task.error and not task.is_cancelled


def _spread(count: int) -> list[int]:
    """0 to `count`, in an order of which any beginning is evenly spread."""
    return sorted(range(count), key=lambda index: f"{index:020b}"[::-1])


def _within_room(wanted: list[Wanted], inquiry: Inquiry, notices: list[str]) -> tuple[Evidence, ...]:
    """The newest video's first. Its speech gets half of the room, and whatever its frames leave."""
    budget, found = inquiry.budget, []
    room = budget.evidence_room(inquiry.messages)
    for want in reversed(wanted):
        frames = asked = list(dict.fromkeys(want.times))
        _, reserved = _passages_within(min(room // 2, budget.speech_limit), want, budget)
        while _frame_tokens(want.video, frames, budget) > max(room - reserved, 0):
            frames = frames[:-1]
        room -= _frame_tokens(want.video, frames, budget)
        passages, tokens = _passages_within(min(room, budget.speech_limit), want, budget)
        room -= tokens

        if len(frames) < len(asked) or (want.passages and not passages):
            notices.append(f"The context has no room for all that was looked up in {want.video.name}.")
        if frames or passages:
            found.append(Evidence(want.video, tuple(sorted(frames)), passages))
    return tuple(reversed(found))


def _frame_tokens(video: Upload, frames: list[float], budget: Budget) -> int:
    return budget.costs.media_tokens(Shown(video, tuple(sorted(frames)))) if frames else 0


def _passages_within(room: int, want: Wanted, budget: Budget) -> tuple[tuple[Passage, ...], int]:
    """In the order in which they are said, and their tokens with the heading's."""
    passages, total = [], budget.costs.text_tokens(want.video.name) + HEADING_TOKENS
    for passage in dict.fromkeys(want.passages):
        if total + (tokens := budget.costs.text_tokens(as_line(passage))) > room:
            break
        passages.append(passage)
        total += tokens
    return tuple(sorted(passages, key=lambda passage: passage.start)), total if passages else 0
