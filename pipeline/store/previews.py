"""Makes browser-playable previews of videos and sound. Each is made once, in the background."""

from functools import partial
from pathlib import Path

from pipeline.conversation import Upload
from pipeline.errors import FrametalkError, writing
from pipeline.events import Progress
from pipeline.media.preview import PreviewFormat, write_preview
from pipeline.runtime.tasks import Task, TaskQueue
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import DECODING_VERSION, PictureStore

STAGE = "Making a preview"


class PreviewStore:
    def __init__(self, pictures: PictureStore, cache: MediaCache, tasks: TaskQueue) -> None:
        self._pictures = pictures
        self._cache = cache
        self._tasks = tasks

    def get(self, upload: Upload, form: PreviewFormat) -> Task[Path | None]:
        """Return the preview's task, and start transcoding if the preview is neither cached nor under way."""
        entry = (upload.sha256, f"preview {DECODING_VERSION}", f".{form}")
        if task := self._tasks.get(entry):
            if task.result is None or task.result.exists():
                return task
            self._tasks.forget(entry)  # the file was evicted from the cache
        path = self._pictures.path(upload)

        def work(task: Task[Path | None]) -> None:
            with writing(f"the preview of {upload.name}"), self._cache.creating(*entry) as target:
                write_preview(path, upload.name, upload.info, target, form, partial(task.advance, STAGE))
            task.result = self._cache.find(*entry)
            if task.result is None:
                raise FrametalkError("The preview does not fit in the cache; raise --media-cache-mb.")

        cached = self._cache.find(*entry)
        return self._tasks.start(entry, Task(path, Progress(STAGE), cached), None if cached else work)
