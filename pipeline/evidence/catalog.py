"""Creates the evidence sources for one set of settings. Register a new source here."""

from dataclasses import dataclass

from pipeline.conversation import Upload
from pipeline.evidence import keyword_search
from pipeline.evidence.frames import FrameSelector
from pipeline.evidence.index import IndexSource
from pipeline.evidence.source import EvidenceSource, SourceName, Track
from pipeline.evidence.transcripts import SpeechSource
from pipeline.runtime.tasks import TaskQueue
from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureStore

SEARCH_RESULTS = 6  # from each source


@dataclass(frozen=True)
class SearchResult:
    time: float
    text: str  # empty for a frame


class EvidenceCatalog:
    """The frame selector and the evidence sources. Catalogs share work if the relevant settings agree."""

    def __init__(
        self, settings: Settings, pictures: PictureStore, cache: MediaCache, tasks: TaskQueue
    ) -> None:
        self.frames = FrameSelector(settings, pictures, cache, tasks)
        sources = (
            SpeechSource(settings, pictures, cache, tasks),
            IndexSource(settings, pictures, self.frames, cache, tasks),
        )
        self.sources: dict[SourceName, EvidenceSource] = {source.name: source for source in sources}

    def tracks(self, video: Upload, subtitles: Upload | None) -> list[Track]:
        """Start every source's track, even those that questions about this video would not need."""
        return [source.track(video, subtitles) for source in self.sources.values()]

    def search(self, video: Upload, subtitles: Upload | None, query: str) -> list[SearchResult]:
        """Search as much of each track as has been built."""
        keywords = keyword_search.keywords(query) or query.replace('"', " ").split()
        return [
            SearchResult(match.time, "" if match.passage is None else track.passages[match.passage].text)
            for track in self.tracks(video, subtitles)
            for match in track.search(keywords, SEARCH_RESULTS)
        ]
