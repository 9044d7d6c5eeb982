"""A small copy of a video that a browser cannot play, with the same times."""

from collections.abc import Callable
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np

from pipeline.conversation import Upload
from pipeline.errors import FrametalkError, writing
from pipeline.events import Progress
from pipeline.media.sound import has_sound, read_sound
from pipeline.media.source import Source, fitted
from pipeline.media.video import VideoSource
from pipeline.runtime.tasks import Task, Tasks
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import DECODING_VERSION, Pictures

Form = Literal["mp4", "webm"]  # the second is for browsers that were built without H.264

EDGE = 854
MOST_FPS = 30
SOUND_RATE = 48_000
STAGE = "Making a preview"
CODECS = {
    "mp4": ("libx264", {"preset": "veryfast", "crf": "28"}, "aac"),
    "webm": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "38", "b": "0"}, "libopus"),
}


class Previews:
    def __init__(self, pictures: Pictures, cache: MediaCache, tasks: Tasks) -> None:
        self._pictures = pictures
        self._cache = cache
        self._tasks = tasks

    def get(self, upload: Upload, form: Form) -> Task[Path | None]:
        """Starts it if need be."""
        entry = (upload.sha256, f"preview {DECODING_VERSION}", f".{form}")
        if task := self._tasks.get(entry):
            if task.result is None or task.result.exists():
                return task
            self._tasks.forget(entry)  # the cache has dropped it
        path = self._pictures.path(upload)

        def work(task: Task[Path | None]) -> None:
            with (
                writing(f"the preview of {upload.name}"),
                closing(self._pictures.open(upload)) as source,
                self._cache.creating(*entry) as target,
            ):
                sound = path if isinstance(source, VideoSource) and has_sound(path, upload.name) else None
                write_preview(source, sound, target, form, lambda share: task.advance(STAGE, share))
            task.result = self._cache.find(*entry)
            if task.result is None:
                raise FrametalkError("The preview does not fit in the cache; raise --media-cache-mb.")

        saved = self._cache.find(*entry)
        return self._tasks.start(entry, Task(path, Progress(STAGE), saved), None if saved else work)


def write_preview(
    source: Source, sound: Path | None, target: Path, form: Form, advance: Callable[[float], None]
) -> None:
    video_codec, options, sound_codec = CODECS[form]
    duration = source.info.duration or 0
    _, firsts = np.unique((source.times * MOST_FPS + 0.25).astype(int), return_index=True)
    pieces = read_sound(sound, sound.name, SOUND_RATE) if sound else iter(())

    with av.open(target, "w", form, options={"movflags": "faststart"} if form == "mp4" else {}) as output:
        video: Any = output.add_stream(video_codec, MOST_FPS, options=options)
        # Even sides, and 8 bits, are all that every decoder takes.
        video.width, video.height = (
            side + side % 2 for side in fitted(source.info.width, source.info.height, EDGE)
        )
        video.pix_fmt, video.codec_context.time_base = "yuv420p", Fraction(1, 1000)
        audio: Any = sound and output.add_stream(sound_codec, SOUND_RATE, layout="mono")
        samples, shown_at = 0, -1

        # The last frame comes twice, so that it lasts until the end.
        for time in [*source.times[firsts].tolist(), duration - 1 / MOST_FPS]:
            advance(time / duration)
            if round(time * 1000) > shown_at:
                frame = av.VideoFrame.from_image(source.read(time, EDGE).image)
                frame.pts = shown_at = round(time * 1000)
                frame.time_base = Fraction(1, 1000)
                output.mux(video.encode(frame))
            while samples < time * SOUND_RATE and (piece := next(pieces, None)) is not None:
                part = av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
                part.sample_rate, part.pts = SOUND_RATE, samples
                samples += len(piece)
                output.mux(audio.encode(part))
        output.mux([*video.encode(), *(audio.encode() if audio else ())])
