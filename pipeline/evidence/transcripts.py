"""Builds a video's transcript from attached subtitles, or else embedded subtitles, or else Whisper."""

import json
from collections.abc import Sequence
from dataclasses import astuple

from pipeline.conversation import Passage, Upload
from pipeline.events import Progress
from pipeline.evidence.helper_models import load_helper
from pipeline.evidence.keyword_search import matching
from pipeline.evidence.source import EvidenceSource, Match, SourceName, Track
from pipeline.media.audio import has_audio, read_audio
from pipeline.media.container import MIME_BY_FORMAT
from pipeline.media.subtitles import embedded_subtitles, read_subtitles
from pipeline.runtime.tasks import Task, TaskQueue
from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureStore

VERSION = 1  # part of the cache key; increase it whenever the same audio would give different passages
STAGE = "Transcribing"

TranscriptTask = Task[list[Passage]]


class Transcript(Track):
    task: TranscriptTask

    @property
    def passages(self) -> Sequence[Passage]:
        return self.task.result

    @property
    def is_empty(self) -> bool:
        return not self.passages

    def search(self, keywords: Sequence[str], limit: int) -> list[Match]:
        passages = self.passages
        return [Match(passages[index].start, index) for index in matching(passages, keywords)[:limit]]

    def pending_notice(self) -> str:
        return f"The transcript of {self.video.name} is not ready, so this answer may miss what is said."

    def failure_notice(self, cause: str) -> str:
        return f"The speech in {self.video.name} could not be transcribed. {cause}"


class SpeechSource(EvidenceSource):
    name = SourceName.SPEECH
    has_text = True

    def __init__(
        self, settings: Settings, pictures: PictureStore, cache: MediaCache, tasks: TaskQueue
    ) -> None:
        self.disabled_by = "--no-speech" if settings.no_speech else None
        self._settings = settings
        self._pictures = pictures
        self._cache = cache
        self._tasks = tasks

    def track(self, video: Upload, subtitles: Upload | None = None) -> Transcript:
        return Transcript(video, self._task(video, subtitles))

    def _task(self, video: Upload, subtitles: Upload | None) -> TranscriptTask:
        own_transcript_key = (video.sha256, self._cache_key, self._settings.no_speech)
        key = (video.sha256, subtitles.sha256) if subtitles else own_transcript_key
        if task := self._tasks.get(key):
            return task
        path, duration = self._pictures.path(video), video.info.duration or 0
        task = Task(path, Progress(STAGE, file=video.name), [])
        if subtitles:
            if transcribing := self._tasks.get(own_transcript_key):
                transcribing.cancel_unless_awaited()  # it restarts if it is requested again
            task.result = read_subtitles(self._pictures.path(subtitles), subtitles.name)
        elif not self._settings.no_speech and video.info.mime in MIME_BY_FORMAT.values():
            task.result = embedded_subtitles(path, video.name)
            if not task.result and has_audio(path, video.name):
                transcribed_until, task.result = self._load(video)
                if transcribed_until < duration:
                    return self._tasks.start(
                        key, task, lambda task: self._transcribe(task, video, transcribed_until)
                    )
        task.result = [passage for passage in task.result if passage.start < duration]
        return self._tasks.start(key, task, None)

    def _transcribe(self, task: TranscriptTask, video: Upload, start: float) -> None:
        """Transcribe the audio from `start` seconds on, saving after each window so that it can resume."""
        from pipeline.evidence import whisper  # it imports torch

        duration = video.info.duration or 0
        audio = read_audio(self._pictures.path(video), video.name, whisper.RATE)
        for time, samples, spans in whisper.speech_windows(audio, start):
            if spans:
                processor_and_model = load_helper(self._settings.speech_model, "whisper", task)
                task.advance(STAGE, time / duration)
                task.result = task.result + whisper.transcribe(*processor_and_model, time, samples, spans)
            transcribed_until = time + len(samples) / whisper.RATE
            task.advance(STAGE, transcribed_until / duration)
            self._save(video, transcribed_until, task.result)
        task.pause()
        self._save(video, duration, task.result)

    @property
    def _cache_key(self) -> str:
        return f"transcript by {self._settings.speech_model}, {VERSION}"

    def _load(self, video: Upload) -> tuple[float, list[Passage]]:
        """Return (how many seconds are transcribed, the passages so far) from the media cache."""
        transcribed_until, passages = json.loads(
            self._cache.get(video.sha256, self._cache_key, ".json") or "[0, []]"
        )
        return transcribed_until, [Passage(*fields) for fields in passages]

    def _save(self, video: Upload, transcribed_until: float, passages: list[Passage]) -> None:
        self._cache.try_put(
            video.sha256,
            self._cache_key,
            ".json",
            json.dumps([transcribed_until, list(map(astuple, passages))]).encode(),
        )
