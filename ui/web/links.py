"""Decides which video a timestamp in an answer links to."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.conversation import Evidence, Upload
from pipeline.planning.references import referenced_videos, video_named, with_distinct_names


@dataclass(frozen=True)
class Linker:
    """Finds the video for each timestamp in one turn's answer."""

    question: str
    uploads: Sequence[Sequence[Upload]]  # one list per message, up to and including this turn's
    evidence: Sequence[Evidence]

    def name(self, upload: Upload) -> str:
        """Return the name that tells this file from any other of the same name in the chat."""
        names = {each.sha256: each.name for sent in with_distinct_names(self.uploads) for each in sent}
        return names.get(upload.sha256, upload.name)

    def __call__(self, answer_so_far: str, time: float) -> tuple[Upload, float] | None:
        """Return (the video that `time` refers to, where to seek), or None if no one video fits."""
        named = video_named(f"{self.question}\n{answer_so_far}", self.uploads)
        looked_up = [evidence.upload for evidence in self.evidence if evidence.times]
        videos = [named] if named else looked_up or referenced_videos("", self.uploads)
        long_enough = [video for video in videos if time <= (video.info.duration or 0) + 0.5]
        if len(long_enough) != 1:
            return None
        (video,) = long_enough
        # A span's edges are printed to the nearest second, which may still lie before them.
        spans = [span for each in self.evidence if each.upload.sha256 == video.sha256 for span in each.spans]
        edges = [*(span.start for span in spans), *(span.end for span in spans)]
        return video, next((edge for edge in edges if round(edge) == time), time)
