"""Searches one file for a phrase: in its frames, in its speech, and in its on-screen text."""

import re
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from pipeline.checks.seen import MAX_CHECKED_SECTIONS, MAX_COVERED_SECONDS, SpanSearch, representative_shots
from pipeline.checks.verifier import CannotCheckError, FrameVerifier
from pipeline.conversation import Findings, Shown, Span, Still, Upload
from pipeline.errors import FrametalkError, StoppedError
from pipeline.events import Progress, ProgressCallback
from pipeline.evidence.catalog import EvidenceCatalog
from pipeline.evidence.source import SourceName, Track
from pipeline.media.scan import Shots
from pipeline.planning.retrieval import wait_for_track
from pipeline.strings import well_formed

MAX_PHRASE_CHARACTERS = 200
INDEX_CANDIDATES = 6
MAX_SIMILAR_PASSAGES = 3  # that are only possible matches, from each track
TEXT_WAIT_SECONDS = 60


@dataclass
class Finder:
    """Serves one question. Its methods raise `StoppedError` once `stop` is set."""

    verifier: FrameVerifier
    catalog: EvidenceCatalog
    subtitles: Mapping[str, Upload]  # by video id
    wait_for: Collection[str]
    stop: threading.Event
    on_progress: ProgressCallback

    def find(self, upload: Upload, phrase: str) -> Findings:
        """Search everywhere. If the model cannot check frames, the text is still searched."""
        phrase = clean_phrase(phrase)
        try:
            findings = self.seen(upload, phrase)
        except CannotCheckError as error:
            findings = Findings(upload, phrase, (), notices=(str(error),))
        for source in self.catalog.sources.values():
            if source.text_kind and source.covers(upload):
                text = self.in_text(upload, phrase, source.name)
                spans = sorted([*findings.spans, *text.spans], key=lambda span: span.start)
                findings = replace(findings, spans=tuple(spans), notices=findings.notices + text.notices)
        return findings

    def seen(self, upload: Upload, phrase: str) -> Findings:
        if not upload.info.has_picture:
            return Findings(upload, phrase, ())
        findings = self._search_frames(upload, phrase)
        if not findings.spans:
            self.verifier.require_a_yes()
        return findings

    def _search_frames(self, upload: Upload, phrase: str) -> Findings:
        if upload.info.kind == "image":
            self.on_progress(Progress("Checking", file=upload.name))
            check = self.verifier.check(Shown(upload), phrase)
            span = Span(0.0, 0.0, 0.0, "seen", phrase, check.score, check.is_sure)
            return Findings(upload, phrase, (span,) if check.is_hit else (), frames_checked=1)
        shots = self.shots(upload)
        search = SpanSearch(self.verifier, upload, shots, phrase, self.on_progress)
        covers_all = (upload.info.duration or 0) <= MAX_COVERED_SECONDS or len(
            shots.times
        ) <= MAX_CHECKED_SECTIONS
        candidates, notices = ([], []) if covers_all else self._index_candidates(upload, phrase)
        spans = search.around(candidates) if candidates else search.across_sections()
        return Findings(upload, phrase, tuple(spans), search.frames_checked, covers_all, tuple(notices))

    def in_text(self, upload: Upload, phrase: str, name: SourceName) -> Findings:
        """Search one track of text. A passage is a sure match if it has all the phrase's keywords."""
        track, kind = self.track(upload, name), self.catalog.sources[name].text_kind
        assert kind
        is_complete = track.task.is_complete
        matches, notice = self.catalog.search_text(track, phrase, self.on_progress)
        similar = [match for match in matches if not match.is_strong][:MAX_SIMILAR_PASSAGES]
        spans = []
        for match in sorted([*(m for m in matches if m.is_strong), *similar], key=lambda match: match.time):
            passage = track.passages[match.passage or 0]
            middle = round((passage.start + passage.end) / 2, 2)
            spans.append(
                Span(
                    passage.start,
                    passage.end,
                    middle,
                    kind,
                    passage.text,
                    round(match.score, 2),
                    match.is_strong,
                )
            )
        notices = [*track.notices, *filter(None, [notice])]
        if not is_complete:
            notices.append(
                track.failure_notice(track.task.error) if track.task.error else track.pending_notice()
            )
        return Findings(upload, phrase, tuple(spans), notices=tuple(notices))

    def track(self, upload: Upload, name: SourceName) -> Track:
        """Return a track of text once it is finished, or has been given a fair time to finish."""
        source = self.catalog.sources[name]
        track = source.track(upload, self.subtitles.get(upload.id))
        wait_for_track(source, track, self.wait_for, self.stop, self.on_progress, TEXT_WAIT_SECONDS)
        if self.stop.is_set():
            raise StoppedError
        return track

    def shots(self, video: Upload) -> Shots:
        if (shots := self.catalog.frames.shots(video, self.stop, self.on_progress)) is None:
            raise StoppedError
        return shots

    def prepare(self, video: Upload) -> None:
        """Encode the frames that a search of this short video will check, before any is asked for."""
        shots = self.shots(video)
        for shot in representative_shots(shots, video.info.duration or 0):
            if not self.stop.is_set():
                self.verifier.prepare(Still.of(video, float(shots.times[shot])))

    def _index_candidates(self, video: Upload, phrase: str) -> tuple[list[float], list[str]]:
        """Return (the times of the index's best frames, notices). There are none until it is finished."""
        source = self.catalog.sources[SourceName.INDEX]
        index = source.track(video)
        wait_for_track(source, index, self.wait_for, self.stop, self.on_progress)
        if index.task.error:
            return [], [index.failure_notice(index.task.error)]
        try:
            matches = index.search(phrase, INDEX_CANDIDATES) if index.task.is_complete else []
        except FrametalkError as error:
            return [], [index.failure_notice(str(error))]
        return [match.time for match in matches], [] if index.task.is_complete else [index.pending_notice()]


def clean_phrase(phrase: str) -> str:
    phrase = " ".join(well_formed(phrase).split())
    if not re.search(r"\w", phrase) or len(phrase) > MAX_PHRASE_CHARACTERS:
        raise FrametalkError(f"Say what to find, in at most {MAX_PHRASE_CHARACTERS} characters.")
    return phrase
