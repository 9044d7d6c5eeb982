"""Decides which video a timestamp in an answer links to."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.conversation import Evidence, Upload
from pipeline.planning.times import referenced_videos, video_named


@dataclass(frozen=True)
class Linker:
    """Finds the video for each timestamp in one turn's answer."""

    question: str
    uploads: Sequence[Sequence[Upload]]  # one list per message, up to and including this turn's
    evidence: Sequence[Evidence]

    def __call__(self, answer_so_far: str, time: float) -> Upload | None:
        """Return the video that `time` refers to, or None if the video is too short or is ambiguous."""
        named = video_named(f"{self.question}\n{answer_so_far}", self.uploads)
        looked_up = [evidence.upload for evidence in self.evidence if evidence.times]
        videos = [named] if named else looked_up or referenced_videos("", self.uploads)
        long_enough = [video for video in videos if time <= (video.info.duration or 0) + 0.5]
        return long_enough[0] if len(long_enough) == 1 else None
