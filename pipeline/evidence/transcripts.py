"""What is said in a video: attached subtitles, or else its own, or else Whisper's transcript."""

import json
import re
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import PurePath

from pipeline.conversation import Passage, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Progress
from pipeline.evidence.helper_models import load_helper
from pipeline.media.container import MIME_BY_FORMAT
from pipeline.media.sound import has_sound, read_sound
from pipeline.media.subtitles import embedded_subtitles, read_subtitles
from pipeline.runtime.tasks import Task, Tasks
from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import Pictures

VERSION = 1  # raise it when the same sound gives other passages
STAGE = "Transcribing"

Transcript = Task[list[Passage]]


class Transcripts:
    def __init__(self, settings: Settings, pictures: Pictures, cache: MediaCache, tasks: Tasks) -> None:
        self._settings = settings
        self._pictures = pictures
        self._cache = cache
        self._tasks = tasks

    def get(self, video: Upload, subtitles: Upload | None = None) -> Transcript:
        """Starts it if need be, from where an earlier process stopped."""
        key = (video.sha256, subtitles and subtitles.sha256, "transcript")
        if task := self._tasks.get(key):
            return task
        path, duration = self._pictures.path(video), video.info.duration or 0
        task = Task(path, Progress(STAGE, file=video.name), [])
        if subtitles:
            if listening := self._tasks.get((video.sha256, None, "transcript")):
                listening.is_cancelled = True  # it starts again if anybody still asks for it
            task.result = read_subtitles(self._pictures.path(subtitles), subtitles.name)
        elif not self._settings.no_speech and video.info.mime in MIME_BY_FORMAT.values():
            task.result = embedded_subtitles(path, video.name)
            if not task.result and has_sound(path, video.name):
                heard, task.result = self._recall(video)
                if heard < duration:
                    return self._tasks.start(key, task, lambda task: self._listen(task, video, heard))
        task.result = [passage for passage in task.result if passage.start < duration]
        return self._tasks.start(key, task, None)

    def _listen(self, task: Transcript, video: Upload, start: float) -> None:
        from pipeline.evidence import whisper  # it imports torch

        duration = video.info.duration or 0
        sound = read_sound(self._pictures.path(video), video.name, whisper.RATE)
        for time, samples, spans in whisper.speech_windows(sound, start):
            if spans:
                helper = load_helper(self._settings.speech_model, "whisper", task)
                task.advance(STAGE, time / duration)
                task.result = task.result + whisper.transcribe(*helper, time, samples, spans)
            heard = time + len(samples) / whisper.RATE
            task.advance(STAGE, heard / duration)
            self._keep(video, heard, task.result)
        task.pause()
        self._keep(video, duration, task.result)

    @property
    def _key(self) -> str:
        return f"transcript by {self._settings.speech_model}, {VERSION}"

    def _recall(self, video: Upload) -> tuple[float, list[Passage]]:
        heard, passages = json.loads(self._cache.get(video.sha256, self._key, ".json") or "[0, []]")
        return heard, [Passage(*fields) for fields in passages]

    def _keep(self, video: Upload, heard: float, passages: list[Passage]) -> None:
        self._cache.offer(
            video.sha256, self._key, ".json", json.dumps([heard, list(map(astuple, passages))]).encode()
        )


def pair_subtitles(messages: Sequence[Sequence[Upload]]) -> dict[str, Upload]:
    """By video's id. A file goes with the video of its name, or else with the one that was sent last."""
    pairs: dict[str, Upload] = {}
    videos: list[Upload] = []
    latest: list[Upload] = []
    for uploads in messages:
        latest = [upload for upload in uploads if upload.info.kind == "video"] or latest
        videos += latest
        for subtitles in (upload for upload in uploads if upload.info.kind == "subtitles"):
            # clip.srt, or clip.en.srt
            names = {_stem(subtitles.name), re.sub(r"\.[\w-]+$", "", _stem(subtitles.name))}
            matches = [video for video in videos if _stem(video.name) in names][-1:] or latest
            if len(matches) != 1:
                advice = "give it the name of its video" if matches else "attach its video too"
                raise FrametalkError(f"Cannot tell which video {subtitles.name} is for; {advice}.")
            pairs[matches[0].id] = subtitles
    return pairs


def _stem(name: str) -> str:
    return PurePath(name).stem.casefold()
