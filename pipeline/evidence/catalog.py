"""All that is worked out about stored videos, put together once for a `Chat`."""

from dataclasses import dataclass

from pipeline.conversation import Upload
from pipeline.evidence import keyword_search as words
from pipeline.evidence.frames import FrameChooser
from pipeline.evidence.index import LEAST_LEAD, Indexes
from pipeline.evidence.transcripts import Transcripts
from pipeline.media.preview import Previews
from pipeline.runtime.tasks import Tasks
from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import Pictures

LONG_SECONDS = 60
SEARCH_RESULTS = 6  # of each kind


@dataclass(frozen=True)
class Found:
    time: float
    text: str  # what is said; empty for a frame


class Videos:
    def __init__(self, settings: Settings, pictures: Pictures, cache: MediaCache) -> None:
        self.tasks = Tasks()
        self.chooser = FrameChooser(settings, pictures, cache, self.tasks)
        self.transcripts = Transcripts(settings, pictures, cache, self.tasks)
        self.indexes = Indexes(settings, pictures, self.chooser, cache, self.tasks)
        self.previews = Previews(pictures, cache, self.tasks)

    def is_long(self, video: Upload) -> bool:
        """Too long for its overview to cover."""
        return (video.info.duration or 0) > max(LONG_SECONDS, 2 * self.chooser.count(video))

    def search(self, video: Upload, subtitles: Upload | None, query: str) -> list[Found]:
        """In as much of the transcript and the index as there is. Even a short video gets an index."""
        keywords = words.keywords(query) or query.replace('"', " ").split()
        said = self.transcripts.get(video, subtitles).result
        hits = self.indexes.search(self.indexes.get(video).result, " ".join(keywords), SEARCH_RESULTS)
        return [
            *(Found(said[i].start, said[i].text) for i in words.matching(said, keywords)[:SEARCH_RESULTS]),
            *(Found(hit.time, "") for hit in hits if hit.lead >= LEAST_LEAD or hit.score > 0),
        ]
