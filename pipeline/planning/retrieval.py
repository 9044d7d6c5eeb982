"""Retrieves the evidence for one question. It goes into that turn only, so earlier turns stay cached."""

import math
import re
import threading
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from pipeline.conversation import Evidence, Message, NamedTime, Passage, Still, Upload
from pipeline.errors import FrametalkError
from pipeline.events import ProgressCallback
from pipeline.evidence import keyword_search
from pipeline.evidence.catalog import EvidenceCatalog
from pipeline.evidence.frames import TimeRange
from pipeline.evidence.source import EvidenceSource, Match, SourceName, Track
from pipeline.media import text_size
from pipeline.planning.budget import Budget
from pipeline.planning.evidence_budget import WantedEvidence, fit_evidence
from pipeline.planning.prompting import as_line
from pipeline.planning.references import referenced_videos, with_distinct_names, without_file_name
from pipeline.planning.times import named_times
from pipeline.strings import clock

MAX_MATCHED_FRAMES = 3  # over all videos
MAX_SCORE_GAP = 3.0  # in logits: a match that is further below the best is not worth encoding a frame for
MAX_RANGE_FRAMES = 8  # for all the times that one question names
MAX_DOUBTFUL_FRAMES = 3
MAX_MATCHED_PASSAGES = 4  # each comes with its neighbours
MAX_FRAME_UNITS = 7  # for a frame that is split into tiles
LATE_SECONDS = 0.5  # a player rounds the duration, so a typed time may lie this far past the end
NEARBY_SECONDS = 2  # a passage this close to a named time belongs to it
STILL_CUES = re.compile(
    r"\b(?:numbers?|colou?rs?|texts?|words?|written|reads?|displayed|shown|how many|wearing)\b", re.IGNORECASE
)


@dataclass
class Retriever:
    """Searches the evidence sources for one question, using only the `EvidenceSource` interface."""

    catalog: EvidenceCatalog
    sources: Sequence[EvidenceSource]
    wait_for: Collection[str]  # the names of the sources whose tracks must be finished first
    budget: Budget
    messages: Sequence[Message]  # already fitted to the context window; the last one is the question
    uploads: Sequence[Sequence[Upload]]  # the files of each question, also of those that no longer fit
    subtitles: dict[str, Upload]  # by video id
    stop: threading.Event
    on_progress: ProgressCallback
    notices: list[str] = field(init=False, default_factory=list)

    def retrieve(self) -> tuple[Evidence, ...]:
        question = self.messages[-1].text
        in_context = {shown.upload.id for message in self.messages for shown in message.media}
        files = {
            upload.sha256: upload
            for sent in with_distinct_names(self.uploads)
            for upload in sent
            if upload.id in in_context or upload.info.kind == "audio"
        }
        named = {
            video.sha256: self._named_times(video) for video in referenced_videos(question, self.uploads)
        }
        # A question that surely names a time, or marks a region, already says where to look.
        is_located = any(time.sure for times in named.values() for time in times) or any(
            upload.info.origin for upload in self.uploads[-1]
        )
        query = question if keyword_search.keywords(question) and not is_located else ""

        all_wanted, frame_matches = [], []
        for sha256, video in files.items():
            all_wanted.append(wanted := WantedEvidence(video, named_times=named.get(sha256, ())))
            for time in wanted.named_times if self._adds_frames and video.info.has_picture else ():
                limit = (MAX_RANGE_FRAMES if time.sure else MAX_DOUBTFUL_FRAMES) // len(wanted.named_times)
                wanted.times += self._frames_in(video, (time.start, time.end), max(limit, 1))
            for source in (source for source in self.sources if source.is_relevant(video, question)):
                # A track is started even when this question will not search it, for the questions to come.
                track = source.track(video, self.subtitles.get(video.id))
                if source.text_kind:
                    self._add_passages(wanted, source, track, query)
                elif query:
                    _, matches = self._search(source, track, query, MAX_MATCHED_FRAMES)
                    frame_matches += [(match, wanted) for match in matches if match.is_strong]

        best = sorted(frame_matches, key=lambda pair: -pair[0].score)[:MAX_MATCHED_FRAMES]
        for match, wanted in reversed(best):  # they matter more than the frames of a doubtful time
            if match.score > best[0][0].score - MAX_SCORE_GAP:
                wanted.times.insert(0, match.time)
        for wanted in all_wanted:
            self._tile_for_text(wanted)
        evidence, notices = fit_evidence(self.budget.evidence_limit(self.messages), all_wanted, self.budget)
        self.notices += notices
        return evidence

    @property
    def _adds_frames(self) -> bool:
        """Whether to retrieve frames beyond the overview. A request with only text sources gets none."""
        return any(source.text_kind is None for source in self.sources)

    def _named_times(self, video: Upload) -> tuple[NamedTime, ...]:
        duration = video.info.duration or 0
        question = without_file_name(self.messages[-1].text, video, "the video")
        named = named_times(question, duration)[:MAX_RANGE_FRAMES]
        late = [time for time in named if time.start > duration + LATE_SECONDS]
        if missing := next((time.start for time in late if time.sure), None):
            self.notices.append(f"{video.name} is {clock(duration)} long, so it has no {clock(missing)}.")
        return tuple(
            replace(time, start=min(time.start, duration), end=min(time.end, duration))
            for time in named
            if time not in late
        )

    def _frames_in(self, video: Upload, time_range: TimeRange, limit: int) -> list[float]:
        start, end = time_range
        if start < end:
            return self._select(video, time_range, min(max(round(end - start), 2), limit))
        # The frames a second before and after show what is moving, but they confuse a question of detail.
        limit = 1 if STILL_CUES.search(self.messages[-1].text) else limit
        around = [time for time in (start, start + 1, start - 1) if 0 <= time <= (video.info.duration or 0)]
        return self.catalog.frames.at(video, around[:limit])

    def _select(self, video: Upload, time_range: TimeRange, count: int) -> list[float]:
        return list(self.catalog.frames.choose(video, time_range, count, self.stop, self.on_progress))

    def _search(
        self, source: EvidenceSource, track: Track, query: str, limit: int
    ) -> tuple[bool, list[Match]]:
        """Return (whether the track was complete, its matches). Add a notice if any may be missing."""
        wait_for_track(source, track, self.wait_for, self.stop, self.on_progress)
        is_complete = track.task.is_complete
        if is_complete and track.is_empty and not track.video.info.has_picture:
            self.notices.append(f"{track.empty_reason} The model was given nothing from it.")
        if not is_complete and not track.task.error:
            self.notices.append(track.pending_notice())
        try:
            matches, error = track.search(query, limit), track.task.error
        except FrametalkError as failure:
            matches, error = [], str(failure)
        if error:
            self.notices.append(track.failure_notice(error))
        return is_complete, matches

    def _add_passages(
        self,
        wanted: WantedEvidence,
        source: EvidenceSource,
        track: Track,
        query: str,
    ) -> None:
        video, kind = wanted.video, source.text_kind
        assert kind
        is_complete, matches = self._search(source, track, query, MAX_MATCHED_PASSAGES)
        passages = track.passages
        fits_whole = is_complete and self.budget.fits_whole_transcript("".join(map(as_line, passages)))
        if is_complete and query and not fits_whole and not any(match.is_strong for match in matches):
            matches, notice = self.catalog.search_text(track, query, self.on_progress)
            self.notices += filter(None, [notice])
        matched = [match.passage for match in matches[:MAX_MATCHED_PASSAGES] if match.passage is not None]
        with_neighbours = [*matched, *(index + side for index in matched for side in (1, -1))]
        chosen = [passages[index] for index in with_neighbours if 0 <= index < len(passages)]
        chosen += [
            passage for passage in passages if any(_is_near(passage, each) for each in wanted.named_times)
        ]

        earlier = [
            e for message in self.messages for e in message.evidence if e.upload.sha256 == video.sha256
        ]
        already_shown = {passage for evidence in earlier for passage in evidence.text(kind)}
        is_located = any(time.sure for time in wanted.named_times)
        if fits_whole:
            chosen += [passage for passage in passages if passage not in already_shown]
        elif not (matched or already_shown or is_located):  # a general question gets a sample of every part
            chosen += [passages[index] for index in _evenly_spread(len(passages))]
        wanted.passages[kind] = chosen
        wanted.positions |= {passage: index for index, passage in enumerate(passages)}

        if matched and self._adds_frames and self.catalog.frames.is_long(video):
            middle = (passages[matched[0]].start + passages[matched[0]].end) / 2
            wanted.times += self.catalog.frames.at(video, [middle])

    def _tile_for_text(self, wanted: WantedEvidence) -> None:
        """If the question is about text that is too small to read, show the best frame alone, in tiles."""
        if not wanted.times or not wanted.passages.get("written"):
            return
        with closing(self.catalog.pictures.open(wanted.video)) as source:
            letter_height = text_size.letter_height(source.read(wanted.times[0], text_size.EDGE).image)
        photo = replace(Still.of(wanted.video, 0).upload.info, letter_height=letter_height)
        tiles = (
            self.budget.costs.tiles(photo, MAX_FRAME_UNITS, self.budget.detail) if letter_height else (1, 1)
        )
        if tiles != (1, 1):
            wanted.times, wanted.tiles = wanted.times[:1], tiles


def wait_for_track(
    source: EvidenceSource,
    track: Track,
    wait_for: Collection[str],
    stop: threading.Event,
    on_progress: ProgressCallback,
    at_least: float = 0,
) -> None:
    """Wait as long as the caller or the source asks. Naming both speech and index means every track."""
    is_awaited = source.name in wait_for or (SourceName.SPEECH in wait_for and SourceName.INDEX in wait_for)
    is_awaited |= not track.video.info.has_picture  # its track is all that the model gets of it
    if seconds := math.inf if is_awaited else max(source.wait_seconds, at_least):
        track.task.wait(stop, on_progress, seconds)
    if is_awaited and stop.is_set():
        track.task.cancel_once_abandoned()  # it resumes from the cache when it is next needed


def _is_near(passage: Passage, time: NamedTime) -> bool:
    return passage.start <= time.end + NEARBY_SECONDS and passage.end >= time.start - NEARBY_SECONDS


def _evenly_spread(count: int) -> list[int]:
    """Return `range(count)` in bit-reversed order, so that every prefix of it is evenly spread."""
    return sorted(range(count), key=lambda index: f"{index:020b}"[::-1])
