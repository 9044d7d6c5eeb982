"""Selects the frames of a stored video. Both the scan for shots and the selection are cached."""

import json
import threading
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import asdict

import safetensors.numpy

from pipeline.conversation import Shown, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Progress, ProgressCallback
from pipeline.media.by_index import DecordError, check_decord
from pipeline.media.container import MIME_BY_FORMAT
from pipeline.media.sampling import choose_times, default_frame_cap, frame_count, needs_scan
from pipeline.media.scan import Shots, scan
from pipeline.media.source import on_screen
from pipeline.runtime.tasks import Task, TaskQueue, foreground
from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureStore

VERSION = 2  # part of the cache keys; increase it whenever scanning or frame selection changes
LONG_SECONDS = 60

TimeRange = tuple[float, float]


class FrameSelector:
    def __init__(
        self, settings: Settings, pictures: PictureStore, cache: MediaCache, tasks: TaskQueue
    ) -> None:
        self._max_frames = settings.frames
        self._by_index = settings.video_reader == "decord"
        self._pictures = pictures
        self._cache = cache
        self._tasks = tasks
        if self._by_index:
            check_decord()

    def count(self, upload: Upload) -> int:
        """Return the maximum number of frames in the video's overview."""
        if self._by_index:
            return self._max_frames or default_frame_cap()
        return frame_count(upload.info.duration or 0, self._max_frames)

    def is_long(self, video: Upload) -> bool:
        """Return whether the video is too long for its overview to cover it."""
        is_video = video.info.kind == "video"
        return is_video and (video.info.duration or 0) > max(LONG_SECONDS, 2 * self.count(video))

    def overview(
        self, upload: Upload, count: int, stop: threading.Event, on_progress: ProgressCallback
    ) -> Shown:
        """Select the video's overview: the base set of up to `count` frames that is sent with it."""
        if self._by_index and upload.info.mime in MIME_BY_FORMAT.values():
            key = f"{count} frames by index"
            if (saved := self._load(upload, key)) is None:
                try:
                    saved = list(self._pictures.decode_by_index(upload, count).items())
                except DecordError:
                    saved = []  # the failure is cached too, because decord can take long to fail
                self._cache.try_put(upload.sha256, key, ".json", json.dumps(saved).encode())
            if saved:
                indices, times = zip(*saved, strict=True)
                return Shown(upload, times, indices=indices)
        return Shown(upload, self.choose(upload, _full_range(upload), count, stop, on_progress))

    def notices(self, media: Iterable[Shown]) -> list[str]:
        return [
            f"decord could not read {shown.upload.name}, so its frames were chosen by time, with PyAV."
            for shown in media
            if self._by_index and shown.times and not shown.indices
        ]

    def choose(
        self,
        upload: Upload,
        span: TimeRange,
        count: int,
        stop: threading.Event,
        on_progress: ProgressCallback,
    ) -> tuple[float, ...]:
        """Return the times of up to `count` frames in `span`. If stopped, they are just evenly spaced."""
        key = f"{count} frames of {span}, {VERSION}"
        if saved := self._load(upload, key):
            return tuple(saved)
        shots = self.shots(upload, stop, on_progress, span) if needs_scan(*span, count) else None
        with foreground(), closing(self._pictures.open(upload)) as source:
            times = self._pictures.decode_frames(upload, source, choose_times(source, *span, count, shots))
        if not stop.is_set():
            self._cache.try_put(upload.sha256, key, ".json", json.dumps(times).encode())
        return times

    def at(self, upload: Upload, times: Sequence[float]) -> list[float]:
        """Return the time of the frame that is shown at each of these times. They are decoded in one pass."""
        key = f"frames at {list(times)}, {VERSION}"
        if saved := self._load(upload, key):
            return saved
        with foreground(), closing(self._pictures.open(upload)) as source:
            wanted = [on_screen(source, time) for time in times]
            decoded = self._pictures.decode_frames(upload, source, sorted(set(wanted)))
        # A damaged frame is replaced by a later one, or by the last that decodes.
        found = [next((each for each in decoded if each >= time), decoded[-1]) for time in wanted]
        self._cache.try_put(upload.sha256, key, ".json", json.dumps(found).encode())
        return found

    def shots(
        self,
        upload: Upload,
        stop: threading.Event,
        on_progress: ProgressCallback,
        span: TimeRange | None = None,
    ) -> Shots | None:
        """Scan the video for its shots, or return None if stopped.

        A stopped scan goes on for a moment, because a question usually follows.
        """
        start, end = span = span or _full_range(upload)
        key = f"shots of {span}, {VERSION}"
        if saved := self._cache.get(upload.sha256, key, ".safetensors"):
            return Shots(**safetensors.numpy.load(saved))

        def work(task: Task[Shots | None]) -> None:
            with closing(self._pictures.open(upload)) as source:
                task.result = scan(source, start, end, lambda share: task.advance("Scanning", share))
            self._cache.try_put(
                upload.sha256, key, ".safetensors", safetensors.numpy.save(asdict(task.result))
            )

        new_task: Task[Shots | None] = Task(
            self._pictures.path(upload), Progress("Scanning", file=upload.name), None, is_urgent=True
        )
        task = self._tasks.start((upload.sha256, key), new_task, work)
        task.wait(stop, on_progress)
        if task.ended.is_set():
            self._tasks.forget((upload.sha256, key))  # the shots take megabytes of memory
        if task.error:
            raise FrametalkError(task.error)
        return task.result

    def _load(self, upload: Upload, key: str) -> list | None:
        saved = self._cache.get(upload.sha256, key, ".json")
        return list(json.loads(saved)) if saved else None


def _full_range(upload: Upload) -> TimeRange:
    return 0.0, upload.info.duration or 0.0
