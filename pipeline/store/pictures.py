"""Decodes frames and photos from stored uploads on demand, and caches their thumbnails."""

import io
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from PIL import Image
from pydantic import TypeAdapter

from pipeline.conversation import Box, Shown, Still, Strip, Upload
from pipeline.media import open_media
from pipeline.media.animation import AnimationSource, Timeline
from pipeline.media.by_index import decord_frames
from pipeline.media.source import MediaSource, corners, fitted, is_huge
from pipeline.media.strips import band_from
from pipeline.settings import DEFAULT_FPS
from pipeline.store.media_cache import MediaCache

DECODING_VERSION = 4  # increment this whenever the same file and time would decode to different pixels
THUMBNAIL_EDGE = 320
STILL_EDGE = 1600
REDUCED_EDGE = 1024  # frames that will be downscaled for the model are decoded at this size
MAX_RECENT_FRAMES = 64
TIMELINE_KEY = f"timeline, {DECODING_VERSION}"

_TIMELINE = TypeAdapter(Timeline)


class PictureStore:
    def __init__(self, path_of: Callable[[str], Path], cache: MediaCache, fps: float = DEFAULT_FPS) -> None:
        self._path_of = path_of
        self._cache = cache
        self._fps = fps
        # The frames from the latest `decode_frames`, by (file hash, time). Vision encoding reuses them.
        self.recent_frames: dict[tuple[str, float], Image.Image] = {}

    def path(self, upload: Upload) -> Path:
        return self._path_of(upload.sha256)

    def open(self, upload: Upload) -> MediaSource:
        """Open an upload. An animation's timeline is cached, because reading it decodes every frame."""
        is_animation = upload.info.kind == "video" and upload.info.mime.startswith("image/")
        saved = self._cache.get(upload.sha256, TIMELINE_KEY, ".json") if is_animation else None
        timeline = _TIMELINE.validate_json(saved) if saved else None
        source = open_media(self.path(upload), upload.name, self._fps, timeline)
        if isinstance(source, AnimationSource) and not saved:
            self._cache.try_put(upload.sha256, TIMELINE_KEY, ".json", _TIMELINE.dump_json(source.timeline))
        return source

    def decode_frames(self, upload: Upload, source: MediaSource, times: Iterable[float]) -> tuple[float, ...]:
        """Decode the frames at `times`, cache their thumbnails and return their actual times.

        A damaged frame is replaced by the next one that decodes, so every returned time can be shown.
        """
        confirmed, self.recent_frames = set(), {}
        for time in times:
            frame = source.read(time, REDUCED_EDGE)
            confirmed.add(frame.time)
            thumbnail = frame.image.resize(fitted(*frame.image.size, THUMBNAIL_EDGE), Image.Resampling.BOX)
            self._cache_jpeg(upload, frame.time, THUMBNAIL_EDGE, thumbnail)
            if len(self.recent_frames) < MAX_RECENT_FRAMES:
                self.recent_frames[upload.sha256, frame.time] = frame.image
        return tuple(sorted(confirmed))

    def jpeg(self, upload: Upload, time: float, edge: int) -> bytes:
        """Return a frame or photo as a JPEG, which any browser can show whatever the file's format."""
        if cached := self._cache.get(upload.sha256, _jpeg_key(time, edge), ".jpg"):
            return cached
        with closing(self.open(upload)) as source:
            return self._cache_jpeg(upload, time, edge, source.read(time, edge).image)

    def decode_by_index(self, upload: Upload, count: int) -> dict[int, float]:
        """Decode up to `count` evenly spaced frames with decord, and return their times by frame index.

        The pixels are cached, so that the compute thread does not have to wait for decord.
        """
        times = {}
        for index, times[index], png in decord_frames(self.path(upload), upload.name, count):
            self._cache.try_put(upload.sha256, f"decord {index}", ".png", png)
        return times

    def by_index(self, upload: Upload, index: int) -> Image.Image:
        png = self._cache.get(upload.sha256, f"decord {index}", ".png")
        if png is None:
            ((_, _, png),) = decord_frames(self.path(upload), upload.name, 1, [index])
        return Image.open(io.BytesIO(png)).convert("RGB")

    def _cache_jpeg(self, upload: Upload, time: float, edge: int, image: Image.Image) -> bytes:
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        self._cache.try_put(upload.sha256, _jpeg_key(time, edge), ".jpg", buffer.getvalue())
        return buffer.getvalue()


class PictureReader:
    """Reads the images for one request. The current file stays open, so a video is decoded in one pass."""

    def __init__(self, pictures: PictureStore) -> None:
        self._pictures = pictures
        self._current: tuple[str, MediaSource] | None = None
        self._band: tuple[Box, Image.Image] | None = None  # the part of a long image with the next strips

    def __call__(self, shown: Shown, number: int) -> Image.Image:
        """Return the image at position `number` among the frames shown. For a photo, `number` is 0."""
        upload = shown.upload
        if shown.indices:
            return self._pictures.by_index(upload, shown.indices[number])
        time = shown.times[number] if shown.times else 0.0
        if isinstance(shown, Still):
            time = shown.time
        if (recent := self._pictures.recent_frames.pop((upload.sha256, time), None)) and shown.edge:
            return recent
        if self._current is None or self._current[0] != upload.sha256:
            self.close()
            self._current = (upload.sha256, self._pictures.open(upload))
        source = self._current[1]
        if isinstance(shown, Strip):
            return self._read_strip(source, shown)
        edge = REDUCED_EDGE if shown.edge else None
        image = source.read(time, edge).image
        if source.info.kind == "image" and source.info.height > upload.info.height:
            # An earlier version stored this TIFF as its first page, and its turn's tiles are for that page.
            return source.read(time, edge, (0, 0, upload.info.width, upload.info.height)).image
        return image

    def close(self) -> None:
        self._band = None
        if self._current:
            self._current[1].close()
            self._current = None

    def _read_strip(self, source: MediaSource, strip: Strip) -> Image.Image:
        """Cut a strip from a band of several, so that the image is not decoded again for each."""
        if is_huge(strip.box[2:]):
            return source.read(0, box=strip.box).image
        if self._band is None or not _contains(self._band[0], strip.box):
            self._band = None  # frees it before the next is decoded
            whole = strip.whole.upload.info
            box = band_from(whole.width, whole.height, strip.box)
            self._band = box, source.read(0, box=box).image
        band_box, band = self._band
        x, y, width, height = strip.box
        if corners(strip.box)[2:] == corners(band_box)[2:]:
            self._band = None  # it has no later strip
        return band.crop(corners((x - band_box[0], y - band_box[1], width, height)))


def _contains(outer: Box, inner: Box) -> bool:
    (left, top, right, bottom), (x0, y0, x1, y1) = corners(outer), corners(inner)
    return left <= x0 and top <= y0 and x1 <= right and y1 <= bottom


def _jpeg_key(time: float, edge: int) -> str:
    return f"{time} at {edge}, {DECODING_VERSION}"
