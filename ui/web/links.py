"""Which video a time in an answer is a link to."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.conversation import Evidence, Upload
from pipeline.planning.times import video_named, videos_meant


@dataclass(frozen=True)
class Linker:
    """For one turn."""

    question: str
    uploads: Sequence[Sequence[Upload]]  # by message, up to this one
    evidence: Sequence[Evidence]

    def __call__(self, answer_so_far: str, time: float) -> Upload | None:
        """None where that video has no such time, or where it could be either of two."""
        named = video_named(f"{self.question}\n{answer_so_far}", self.uploads)
        looked_up = [evidence.upload for evidence in self.evidence if evidence.times]
        videos = [named] if named else looked_up or videos_meant("", self.uploads)
        long_enough = [video for video in videos if time <= (video.info.duration or 0) + 0.5]
        return long_enough[0] if len(long_enough) == 1 else None
