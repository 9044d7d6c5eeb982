"""The pictures in stored uploads: which were sampled, their thumbnails, and their pixels on demand."""

import io
import json
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from PIL import Image

from pipeline.conversation import Upload
from pipeline.media import open_media
from pipeline.media.sampling import sample_frames
from pipeline.media.source import Source
from pipeline.store.media_cache import MediaCache

THUMBNAIL_EDGE = 320
STILL_EDGE = 1600


class Pictures:
    def __init__(self, path_of: Callable[[str], Path], cache: MediaCache) -> None:
        self._path_of = path_of
        self._cache = cache

    def open(self, upload: Upload) -> Source:
        return open_media(self._path_of(upload.sha256), upload.name)

    def sample(self, upload: Upload, count: int) -> tuple[float, ...]:
        """The times of up to `count` frames. They are decoded, so each can really be shown."""
        key = f"{count} even frames"
        if cached := self._cache.get(upload.sha256, key, ".json"):
            return tuple(json.loads(cached))
        times = []
        with closing(self.open(upload)) as source:
            for frame in sample_frames(source, count):
                times.append(frame.time)
                self._keep_jpeg(upload, frame.time, THUMBNAIL_EDGE, frame.image)
        self._keep(upload, key, ".json", json.dumps(times).encode())
        return tuple(times)

    def jpeg(self, upload: Upload, time: float, edge: int) -> bytes:
        """A picture that any browser can show, whatever the file's format."""
        if cached := self._cache.get(upload.sha256, f"{time} at {edge}", ".jpg"):
            return cached
        with closing(self.open(upload)) as source:
            return self._keep_jpeg(upload, time, edge, source.read(time).image)

    def _keep_jpeg(self, upload: Upload, time: float, edge: int, image: Image.Image) -> bytes:
        image.thumbnail((edge, edge))
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        self._keep(upload, f"{time} at {edge}", ".jpg", buffer.getvalue())
        return buffer.getvalue()

    def _keep(self, upload: Upload, key: str, suffix: str, data: bytes) -> None:
        with suppress(OSError):  # quick to make again
            self._cache.put(upload.sha256, key, suffix, data)


class PictureReader:
    """One request's view of its uploads. The current file stays open, so a video is decoded in one pass."""

    def __init__(self, pictures: Pictures) -> None:
        self._pictures = pictures
        self._current: tuple[str, Source] | None = None

    def __call__(self, upload: Upload, time: float) -> Image.Image:
        if self._current is None or self._current[0] != upload.sha256:
            self.close()
            self._current = (upload.sha256, self._pictures.open(upload))
        return self._current[1].read(time).image

    def close(self) -> None:
        if self._current:
            self._current[1].close()
            self._current = None
