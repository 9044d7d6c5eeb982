"""The stores and caches that all of one process's models share."""

from typing import TYPE_CHECKING

from pipeline.answerers.metrics import Meter, Metered
from pipeline.answerers.ray.cluster import Cluster
from pipeline.answerers.zerogpu import is_zerogpu
from pipeline.errors import FrametalkError
from pipeline.events import Progress, Report
from pipeline.review.store import Reviews
from pipeline.runtime.tasks import BUILDING
from pipeline.settings import Settings
from pipeline.store.caches import open_caches
from pipeline.store.chats import Chats
from pipeline.store.database import Database
from pipeline.store.pictures import Pictures
from pipeline.store.uploads import Uploads

if TYPE_CHECKING:
    from pipeline.answerers.engine import Answerer

DATABASE = "chats.sqlite3"


class Home:
    def __init__(self, settings: Settings) -> None:
        self.weights_cache, self.media_cache = open_caches(settings)
        database = Database(settings.home / DATABASE)
        self.chats = Chats(database)
        self.uploads = Uploads(database, settings.home / "uploads", self.media_cache)
        self.reviews = Reviews(database, self.uploads)
        self.pictures = Pictures(self.uploads.path, self.media_cache)
        self.meter = Meter()
        self.cluster: Cluster | None = None  # once it is set, models are loaded there

    def load(self, settings: Settings, report: Report) -> "Answerer":
        return Metered(self._answerer(settings, report), self.meter)

    def _answerer(self, settings: Settings, report: Report) -> "Answerer":
        """Each route is imported only when it is taken: torch and transformers take seconds."""
        if settings.backend == "remote":
            from pipeline.answerers.remote.answerer import RemoteAnswerer

            return RemoteAnswerer(settings, self.pictures)
        if settings.base_url:
            raise FrametalkError("--base-url is for --backend remote.")
        if self.cluster:
            from pipeline.answerers.ray.answerer import ClusterAnswerer

            report(Progress("Loading the model on the replicas"))
            return ClusterAnswerer(self.cluster, settings, self.pictures)
        with BUILDING:
            return self._local_answerer(settings, report)

    def _local_answerer(self, settings: Settings, report: Report) -> "Answerer":
        if settings.backend == "zerogpu":
            if not is_zerogpu():
                raise FrametalkError("--backend zerogpu runs only on a Hugging Face Space that has ZeroGPU.")
            from pipeline.answerers.zerogpu.answerer import ZeroGpuAnswerer
            from pipeline.models.loading import load_for_zerogpu

            model = load_for_zerogpu(settings, self.weights_cache, report)
            return ZeroGpuAnswerer(model, self.pictures, self.media_cache)
        from pipeline.answerers.engine import answerer_for
        from pipeline.models.loading import load_model

        return answerer_for(load_model(settings, self.weights_cache, report), self.pictures, self.media_cache)
