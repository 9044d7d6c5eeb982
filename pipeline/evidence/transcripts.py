"""Builds a video's transcript from attached subtitles, or else embedded subtitles, or else Whisper."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pydantic import TypeAdapter

from pipeline.conversation import Passage, Upload
from pipeline.events import Progress
from pipeline.evidence.helper_models import load_helper, versioned_name
from pipeline.evidence.source import EvidenceSource, SourceName, TextTrack
from pipeline.media.audio import has_audio, read_audio
from pipeline.media.container import MIME_BY_FORMAT
from pipeline.media.subtitles import embedded_subtitles, read_subtitles
from pipeline.runtime.tasks import Task, TaskQueue
from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureStore

VERSION = 2  # part of the cache key; increase it whenever the same audio would give different passages
STAGE = "Transcribing"

Silence = Literal["no audio", "no speech", "unclear", "turned off"]
REASONS: dict[Silence, str] = {
    "no audio": "{} has no sound track.",
    "no speech": "No speech was heard in {}.",
    "unclear": "The speech in {} is too unclear to transcribe.",
    "turned off": "Speech is turned off (--no-speech), so {} was not transcribed.",
}


@dataclass(frozen=True)
class Speech:
    passages: Sequence[Passage] = ()
    silence: Silence = "no speech"  # why there are no passages, if there are none


TranscriptTask = Task[Speech]
_SAVED = TypeAdapter(tuple[float, Speech])


class Transcript(TextTrack):
    task: TranscriptTask

    @property
    def passages(self) -> Sequence[Passage]:
        return self.task.result.passages

    @property
    def empty_reason(self) -> str:
        is_complete = self.task.is_complete  # read first, so that a finished task has all its passages
        if self.passages:
            return ""
        if self.task.error:
            return self.failure_notice(self.task.error)
        reason = REASONS[self.task.result.silence] if is_complete else "{} is still being transcribed."
        return reason.format(self.video.name)

    def pending_notice(self) -> str:
        return f"The transcript of {self.video.name} is not ready, so this answer may miss what is said."

    def failure_notice(self, cause: str) -> str:
        return f"The speech in {self.video.name} could not be transcribed. {cause}"


class SpeechSource(EvidenceSource):
    name = SourceName.SPEECH
    text_kind = "said"
    head_start_seconds = 15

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
        own_key = (video.sha256, self.name, self._settings.speech_model, self._settings.no_speech)
        key = (video.sha256, subtitles.sha256) if subtitles else own_key
        if task := self._tasks.get(key):
            return task
        path, duration = self._pictures.path(video), video.info.duration or 0
        task = Task(path, Progress(STAGE, file=video.name), Speech())
        if subtitles:
            if transcribing := self._tasks.get(own_key):
                transcribing.cancel_unless_awaited()  # it restarts if it is requested again
            task.result = Speech(read_subtitles(self._pictures.path(subtitles), subtitles.name))
        elif video.info.mime not in MIME_BY_FORMAT.values():
            task.result = Speech(silence="no audio")
        elif self._settings.no_speech:
            task.result = Speech(silence="turned off")
        elif embedded := embedded_subtitles(path, video.name):
            task.result = Speech(embedded)
        elif not has_audio(path, video.name):
            task.result = Speech(silence="no audio")
        else:
            transcribed_until, task.result = self._load(video)
            if transcribed_until < duration:
                return self._tasks.start(
                    key, task, lambda task: self._transcribe(task, video, transcribed_until)
                )
        task.result = replace(task.result, passages=[p for p in task.result.passages if p.start < duration])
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
                passages = whisper.transcribe(*processor_and_model, time, samples, spans)
                task.result = Speech([*task.result.passages, *passages], "unclear")
            transcribed_until = time + len(samples) / whisper.RATE
            task.advance(STAGE, transcribed_until / duration)
            self._save(video, transcribed_until, task.result)
        task.pause()
        self._save(video, duration, task.result)

    @property
    def _cache_key(self) -> str:
        return f"transcript by {versioned_name(self._settings.speech_model)}, {VERSION}"

    def _load(self, video: Upload) -> tuple[float, Speech]:
        """Return (how many seconds are transcribed, the speech so far) from the media cache."""
        saved = self._cache.get(video.sha256, self._cache_key, ".json")
        return _SAVED.validate_json(saved) if saved else (0.0, Speech())

    def _save(self, video: Upload, transcribed_until: float, speech: Speech) -> None:
        self._cache.try_put(
            video.sha256, self._cache_key, ".json", _SAVED.dump_json((transcribed_until, speech))
        )
