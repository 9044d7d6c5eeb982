"""Builds a track of the text that is on screen in a video or a photo. Each passage is one line."""

import json
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from importlib import metadata

import numpy as np
from PIL import Image, ImageDraw
from pydantic import TypeAdapter

from pipeline.conversation import Passage, Upload
from pipeline.events import Progress
from pipeline.evidence import keyword_search, ocr
from pipeline.evidence.source import EvidenceSource, SourceName, TextTrack
from pipeline.media import text_size
from pipeline.media.source import MediaSource
from pipeline.media.strips import band_boxes
from pipeline.runtime.tasks import Task, TaskQueue
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import DECODING_VERSION, PictureStore

VERSION = 1  # part of the cache key; increase it whenever the same frames would give different lines
STAGE = "Reading the text on screen"
MAX_SAMPLES = 300  # a longer video is sampled less often than once per second
SAMPLES_PER_SAVE = 20
CHANGED_LEVEL = 48  # out of 255; a smaller difference in a pixel is compression noise
MIN_CHANGED_PIXELS = 12
TEXT_CUES = re.compile(
    r"\b(?:texts?|writ\w+|read|reads|spell\w*|signs?|slides?|titles?|labels?|captions?|head(?:ing|line)s?|codes?"
    r"|passwords?|prices?|address|url|typed?|printed|on[- ]?screen"
    r"|(?:it|this|that) says?|(?:what|which) number)\b",
    re.IGNORECASE,
)

ScreenTextTask = Task[list[Passage]]
_SAVED = TypeAdapter(tuple[int, list[Passage]])


class ScreenText(TextTrack):
    task: ScreenTextTask

    @property
    def passages(self) -> Sequence[Passage]:
        return self.task.result

    def pending_notice(self) -> str:
        return f"The text in {self.video.name} is still being read, so this answer may miss some of it."

    def failure_notice(self, cause: str) -> str:
        return f"The text in {self.video.name} could not be read. {cause}"


class ScreenTextSource(EvidenceSource):
    name = SourceName.SCREEN_TEXT
    text_kind = "written"
    wait_seconds = 60

    def __init__(self, pictures: PictureStore, cache: MediaCache, tasks: TaskQueue) -> None:
        self._pictures, self._cache, self._tasks = pictures, cache, tasks

    def is_needed(self, upload: Upload) -> bool:
        return upload.info.kind == "video" or bool(upload.info.letter_height)

    def is_relevant(self, upload: Upload, question: str) -> bool:
        """A question gets the text if it asks about text, or about something in a file that is full of it.

        Otherwise a watermark would end up in every answer, and every first answer would wait for OCR.
        """
        if not upload.info.has_picture:
            return False
        return bool(
            TEXT_CUES.search(question) or (keyword_search.keywords(question) and self._has_text(upload))
        )

    def track(self, video: Upload, subtitles: Upload | None = None) -> ScreenText:
        key = (video.sha256, self.name)
        if task := self._tasks.get(key):
            return ScreenText(video, task)
        saved = self._cache.get(video.sha256, self._cache_key, ".json")
        done, passages = _SAVED.validate_json(saved) if saved else (0, [])
        task = Task(self._pictures.path(video), Progress(STAGE, file=video.name), passages)
        is_finished = done == len(_sample_edges(video)) - 1
        work = None if is_finished else lambda task: self._read(task, video, done)
        return ScreenText(video, self._tasks.start(key, task, work))

    @property
    def _cache_key(self) -> str:
        return f"screen text by RapidOCR {metadata.version('rapidocr')}, {VERSION}, {DECODING_VERSION}"

    def _has_text(self, upload: Upload) -> bool:
        """Return whether a photo, or most of three frames of a video, has lines of text. It needs no OCR."""
        if upload.info.duration is None:
            return bool(upload.info.letter_height)
        key = f"has text, {VERSION}"
        if (saved := self._cache.get(upload.sha256, key, ".json")) is None:
            with closing(self._pictures.open(upload)) as source:
                frames = (
                    source.read(upload.info.duration * share, text_size.EDGE) for share in (0.2, 0.5, 0.8)
                )
                count = sum(bool(text_size.letter_height(frame.image)) for frame in frames)
            self._cache.try_put(upload.sha256, key, ".json", saved := json.dumps(count >= 2).encode())
        return bool(json.loads(saved))

    def _read(self, task: ScreenTextTask, upload: Upload, first_sample: int) -> None:
        edges, reader = _sample_edges(upload), _ChangedTextReader()
        with closing(self._pictures.open(upload)) as source:
            for sample in range(first_sample, len(edges) - 1):
                task.advance(STAGE, sample / (len(edges) - 1))
                start, end = edges[sample : sample + 2]
                if upload.info.kind == "image":
                    lines = _photo_lines(task, source, upload)
                else:
                    lines = reader.read(source.read((start + end) / 2).image)
                task.result = _extended(task.result, [line.text for line in lines], start, end)
                if (sample + 1) % SAMPLES_PER_SAVE == 0 or sample == len(edges) - 2:
                    task.pause()  # it ends the task if the file was deleted, so that nothing is cached for it
                    saved = _SAVED.dump_json((sample + 1, task.result))
                    self._cache.try_put(upload.sha256, self._cache_key, ".json", saved)


class _ChangedTextReader:
    """Reads consecutive frames, and runs OCR only on the parts that have changed."""

    def __init__(self) -> None:
        self._gray: np.ndarray | None = None  # the last frame that was read
        self._lines: list[ocr.Line] = []

    def read(self, image: Image.Image) -> list[ocr.Line]:
        gray, unchanged = np.asarray(image.convert("L"), np.int16), []
        if self._gray is not None and self._gray.shape == gray.shape:
            changed = np.abs(gray - self._gray) > CHANGED_LEVEL
            if changed.sum() < MIN_CHANGED_PIXELS:
                return self._lines
            unchanged = [line for line in self._lines if _around(changed, line).sum() < MIN_CHANGED_PIXELS]
            image = image.copy()
            for line in unchanged:  # painted over, so that they are not recognised again
                ImageDraw.Draw(image).rectangle(line.box, image.getpixel(line.box[:2]))
        self._gray, self._lines = gray, [*unchanged, *ocr.read_lines(image)]
        return self._lines


def _photo_lines(task: ScreenTextTask, source: MediaSource, upload: Upload) -> list[ocr.Line]:
    """Read a photo. A huge, long one is read in bands, because shrinking it would blur its text."""
    boxes = band_boxes(upload.info.width, upload.info.height)
    if len(boxes) == 1:
        return ocr.read_lines(source.read(0).image)
    lines = []
    for number, box in enumerate(boxes):
        task.advance(STAGE, number / len(boxes))
        lines += ocr.read_lines(source.read(0, box=box).image)
    return lines


def _around(pixels: np.ndarray, line: ocr.Line) -> np.ndarray:
    """Return a line's pixels with a margin at both ends, where more of it may have been typed."""
    left, top, right, bottom = line.box
    margin = bottom - top
    return pixels[top:bottom, max(left - margin, 0) : right + margin]


def _sample_edges(upload: Upload) -> list[float]:
    """Return the boundaries of the stretches that one frame each stands for."""
    duration = upload.info.duration or 0
    return np.linspace(0, duration, min(max(round(duration), 1), MAX_SAMPLES) + 1).round(2).tolist()


def _extended(passages: list[Passage], texts: list[str], start: float, end: float) -> list[Passage]:
    """Return the track with one more sample. A line that is still on screen continues its passage."""
    new = dict.fromkeys(texts)
    extended = []
    for passage in passages:
        if passage.end == start and passage.text in new:
            del new[passage.text]
            passage = replace(passage, end=end)
        extended.append(passage)
    return [*extended, *(Passage(start, end, text) for text in new)]
