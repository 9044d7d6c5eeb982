"""A video's distinct frames as SigLIP vectors, to be searched with words."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from itertools import islice

import numpy as np
import safetensors.numpy

from pipeline.conversation import Upload
from pipeline.events import Progress
from pipeline.evidence.frames import FrameSelector
from pipeline.evidence.helper_models import load_helper
from pipeline.evidence.source import EvidenceSource, Match, SourceName, Track
from pipeline.media.scan import SAME, Shots
from pipeline.runtime.tasks import Task, TaskQueue, foreground
from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import DECODING_VERSION, PictureStore

STAGE = "Indexing"
BATCH = 8  # frames between two saves
APART_SECONDS = 4  # closer hits are one moment
# Even for something that is not in a video, its best frame leads by 3 to 5. A true match leads by more.
MIN_LEAD = 4.0


@dataclass(frozen=True)
class Vectors:
    times: np.ndarray = field(default_factory=lambda: np.zeros(0))
    vectors: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # of length 1
    seconds: np.ndarray = field(default_factory=lambda: np.zeros(1))  # spent; infinite once no frame is left


class FrameIndex(Track):
    task: Task[Vectors]

    def __init__(self, video: Upload, task: Task[Vectors], model_name: str) -> None:
        super().__init__(video, task)
        self._model_name = model_name

    @property
    def is_empty(self) -> bool:
        return not len(self.task.result.times)

    def search(self, keywords: Sequence[str], limit: int) -> list[Match]:
        """A score is SigLIP's logit: at 0, the words are as likely as not to describe the frame."""
        if self.is_empty or not keywords:
            return []
        index = self.task.result
        scores = self._scores(index, " ".join(keywords))
        leads = scores - np.median(scores)
        matches: list[Match] = []
        for best in np.argsort(-scores):
            time = float(index.times[best])
            if len(matches) < limit and all(abs(time - match.time) >= APART_SECONDS for match in matches):
                matches.append(
                    Match(time, score=float(scores[best]), is_strong=bool(leads[best] >= MIN_LEAD))
                )
        return [match for match in matches if match.is_strong or match.score > 0]

    def pending_notice(self) -> str:
        return f"{self.video.name} is still being indexed, so this answer may miss a short moment."

    def failure_notice(self, cause: str) -> str:
        return f"{self.video.name} could not be searched. {cause}"

    def _scores(self, index: Vectors, text: str) -> np.ndarray:
        with foreground():
            processor, model = load_helper(self._model_name, "siglip")
            tokens = processor(
                text=[text], padding="max_length", max_length=64, truncation=True, return_tensors="pt"
            )
            query = _unit(model.get_text_features(tokens["input_ids"]).pooler_output.numpy())[0]
        return np.asarray(index.vectors @ query * float(model.logit_scale.exp()) + float(model.logit_bias))


class IndexSource(EvidenceSource):
    name = SourceName.INDEX
    has_text = False

    def __init__(
        self,
        settings: Settings,
        pictures: PictureStore,
        frames: FrameSelector,
        cache: MediaCache,
        tasks: TaskQueue,
    ) -> None:
        self._name = settings.index_model
        self._budget = settings.index_seconds
        self._key = f"index by {self._name}, {DECODING_VERSION}"
        self._pictures = pictures
        self._frames = frames
        self._cache = cache
        self._tasks = tasks

    def is_needed(self, video: Upload) -> bool:
        return self._frames.is_long(video)

    def track(self, video: Upload, subtitles: Upload | None = None) -> FrameIndex:
        return FrameIndex(video, self._task(video), self._name)

    def _task(self, video: Upload) -> Task[Vectors]:
        key = (video.sha256, self._key, self._budget)
        if task := self._tasks.get(key):
            return task
        saved = self._cache.get(video.sha256, self._key, ".safetensors")
        index = Vectors(**safetensors.numpy.load(saved)) if saved else Vectors()
        task = Task(self._pictures.path(video), Progress(STAGE, file=video.name), index)
        is_whole = index.seconds[0] >= self._budget
        return self._tasks.start(key, task, None if is_whole else lambda task: self._build(task, video))

    def _build(self, task: Task[Vectors], video: Upload) -> None:
        task.yield_slot()
        shots = self._frames.shots(video, threading.Event(), lambda progress: None)
        if shots is None:  # the scan was cancelled
            task.is_cancelled = True
            return
        processor, model = load_helper(self._name, "siglip", task)
        order = list(most_unusual_first(shots))
        waiting = iter(order[len(task.result.times) :])
        earlier = float(task.result.seconds[0])

        with closing(self._pictures.open(video)) as source:
            while earlier + task.seconds < self._budget:
                times, vectors = list(task.result.times), list(task.result.vectors)
                for time in sorted(islice(waiting, BATCH)):
                    task.advance(STAGE, max(len(times) / len(order), (earlier + task.seconds) / self._budget))
                    frame = source.read(time, edge=640)
                    pixels = processor(images=frame.image, return_tensors="pt")["pixel_values"]
                    times.append(frame.time)
                    vectors += list(_unit(model.get_image_features(pixels).pooler_output.numpy()))
                task.pause()
                seconds = earlier + task.seconds if len(times) < len(order) else np.inf
                task.result = Vectors(np.array(times), np.array(vectors), np.array([seconds]))
                self._cache.offer(
                    video.sha256, self._key, ".safetensors", safetensors.numpy.save(asdict(task.result))
                )
                if seconds == np.inf:
                    return


def most_unusual_first(shots: Shots) -> Iterator[float]:
    """Each time, the shot that is least like all before it. So an index is useful wherever it stops."""
    distances = shots.distances()
    novelty = np.full(len(distances), np.inf)
    while novelty[best := int(novelty.argmax())] > SAME:
        yield float(shots.times[best])
        novelty = np.minimum(novelty, distances[best])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
