"""Finds the spans of a video in which a phrase is seen, by checking as few frames as it can.

All positions here are indices of shots. A shot lasts until the next one starts.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from pipeline.checks.verifier import Check, FrameVerifier
from pipeline.conversation import Span, Still, Upload
from pipeline.events import Progress, ProgressCallback
from pipeline.media.scan import NOISE_THRESHOLD, Shots
from pipeline.media.sections import section_starts

SECONDS_PER_CHECK = 2
MIN_SECTIONS, MAX_CHECKED_SECTIONS = 4, 32
MAX_COVERED_SECONDS = 240  # past this, the checked frames are too far apart to stand for the whole video
MAX_CHECKS = 80  # for one phrase in one video
EDGE_SECONDS = 1.0  # the edge of a span is refined until it is known this closely
ALIKE_RATIO = (
    3  # a frame that is this many times closer to one checked frame than to the other needs no check
)
LINGERING = 1.4  # two hits are one appearance unless a frame between them scores below this


def representative_shots(shots: Shots, duration: float) -> list[int]:
    """Return one shot for each section of the video: the one that is most like the rest of its section."""
    count = min(max(math.ceil(duration / SECONDS_PER_CHECK), MIN_SECTIONS), MAX_CHECKED_SECTIONS)
    starts, distances = section_starts(shots, duration, count), shots.distances()
    seconds = np.diff(shots.starts, append=duration).clip(0.01)
    sections = (slice(*ends) for ends in pairwise([*starts, len(shots.starts)]))
    return [each.start + int((distances[each, each] @ seconds[each]).argmin()) for each in sections]


class SpanSearch:
    """One search for one phrase in one video."""

    def __init__(
        self, verifier: FrameVerifier, video: Upload, shots: Shots, phrase: str, on_progress: ProgressCallback
    ) -> None:
        self._verifier, self._video, self._shots, self._phrase = verifier, video, shots, phrase
        self._on_progress = on_progress
        self._duration = video.info.duration or 0
        self._distances = shots.distances()
        self._checks: dict[int, Check] = {}  # by shot, including those that look the same as a checked one
        self.frames_checked = 0

    def across_sections(self) -> list[Span]:
        self._check(representative_shots(self._shots, self._duration))
        return self._spans()

    def around(self, times: Sequence[float]) -> list[Span]:
        """Check these candidates, and go outwards from each hit until the thing is gone."""
        candidates = [self._shot_at(time) for time in times]
        self._check(candidates)
        for hit in (shot for shot in candidates if self._checks[shot].is_hit):
            for direction in (-1, 1):
                shot, step = hit, 1
                while self._checks[shot].is_hit and 0 <= shot + direction < len(self._shots.times):
                    if self.frames_checked >= MAX_CHECKS:
                        break
                    shot = min(max(shot + direction * step, 0), len(self._shots.times) - 1)
                    self._check([shot])
                    step *= 2
        return self._spans()

    def _spans(self) -> list[Span]:
        checked = sorted(self._checks)
        runs: list[list[int]] = []  # the checked shots of each appearance, from its first hit to its last
        is_open = False
        for shot in checked:
            check = self._checks[shot]
            if check.is_hit:
                if not is_open:
                    runs.append([])
                runs[-1].append(shot)
            is_open = check.is_hit or (is_open and check.score >= LINGERING)
        return [self._span(hits, checked) for hits in runs]

    def _span(self, hits: list[int], checked: list[int]) -> Span:
        best = max(hits, key=lambda shot: (self._checks[shot].is_sure, self._checks[shot].score))
        before = max((shot for shot in checked if shot < hits[0]), default=None)
        after = min((shot for shot in checked if shot > hits[-1]), default=None)
        first = 0 if before is None else self._edge(hits[0], before)
        last = len(self._shots.starts) - 1 if after is None else self._edge(hits[-1], after)
        start = float(self._shots.starts[first]) if first else 0.0
        end = float(self._shots.starts[last + 1]) if last + 1 < len(self._shots.starts) else self._duration
        check = self._checks[best]
        return Span(
            round(start, 2), round(end, 2), self._time(best), "seen", self._phrase, check.score, check.is_sure
        )

    def _edge(self, hit: int, miss: int) -> int:
        """Return the last shot that still shows the thing, on the way from `hit` to `miss`, by bisection."""
        while abs(hit - miss) > 1:
            middle = (hit + miss) // 2
            to_hit, to_miss = self._distances[middle, [hit, miss]]
            is_clear = max(to_hit, to_miss) > ALIKE_RATIO * min(to_hit, to_miss)
            low, high = sorted((hit, miss))
            is_close_enough = self._shots.starts[high] - self._shots.starts[low + 1] <= EDGE_SECONDS
            if is_clear or is_close_enough or self.frames_checked >= MAX_CHECKS:
                is_hit = to_hit < to_miss
            else:
                self._check([middle])
                is_hit = self._checks[middle].is_hit
            hit, miss = (middle, miss) if is_hit else (hit, middle)
        return hit

    def _check(self, shots: Sequence[int]) -> None:
        """Check these shots. One that looks the same as another takes its result."""
        same_as: dict[int, int] = {}
        for shot in shots:
            known = [*self._checks, *same_as.values()]
            same_as[shot] = next((k for k in known if self._distances[shot, k] <= NOISE_THRESHOLD), shot)
        new = [shot for shot in dict.fromkeys(same_as.values()) if shot not in self._checks]
        total = self.frames_checked + len(new)
        frames = [Still.of(self._video, self._time(shot)) for shot in new]
        self._on_progress(Progress("Checking", self.frames_checked, total, self._video.name))
        for shot, check in zip(new, self._verifier.check_all(frames, self._phrase), strict=True):
            self._checks[shot] = check
            self.frames_checked += 1
            self._on_progress(Progress("Checking", self.frames_checked, total, self._video.name))
        self._checks |= {shot: self._checks[original] for shot, original in same_as.items()}

    def _time(self, shot: int) -> float:
        return float(self._shots.times[shot])

    def _shot_at(self, time: float) -> int:
        return max(int(np.searchsorted(self._shots.starts, time, "right")) - 1, 0)
