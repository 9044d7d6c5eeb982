"""Creates the Answerer that a model's settings ask for."""

from dataclasses import dataclass

from pipeline.answerers.base import Answerer
from pipeline.answerers.local import LocalModels
from pipeline.answerers.metrics import MeteredAnswerer, Metrics
from pipeline.answerers.probe import ModelProbe
from pipeline.answerers.ray.cluster import Cluster
from pipeline.answerers.zerogpu import is_zerogpu
from pipeline.errors import FrametalkError
from pipeline.events import Progress, ProgressCallback
from pipeline.runtime.tasks import MODEL_BUILD_LOCK
from pipeline.settings import Settings


@dataclass(frozen=True)
class AnswererFactory:
    """Imports each kind of Answerer only when it is chosen, because their libraries are slow to load."""

    local: LocalModels
    metrics: Metrics
    cluster: Cluster | None  # if set, models are loaded on its replicas

    def load(self, settings: Settings, on_progress: ProgressCallback) -> Answerer:
        answerer = self._create(settings, on_progress)
        # ZeroGPU lends a GPU only against a visitor's quota, and a probe has no visitor.
        probe = None if settings.backend == "zerogpu" else ModelProbe(answerer)
        return MeteredAnswerer(answerer, self.metrics, probe)

    def memory_needed(self, settings: Settings) -> int:
        is_out_of_process = settings.backend == "remote" or self.cluster
        return 0 if is_out_of_process else self.local.memory_needed(settings)

    def _create(self, settings: Settings, on_progress: ProgressCallback) -> Answerer:
        if settings.backend == "remote":
            from pipeline.answerers.remote.answerer import RemoteAnswerer

            return RemoteAnswerer(settings, self.local.pictures)
        if settings.base_url:
            raise FrametalkError("--base-url is for --backend remote.")
        if settings.backend == "zerogpu":
            return self._on_zerogpu(settings, on_progress)
        if self.cluster:
            from pipeline.answerers.ray.answerer import RayAnswerer

            on_progress(Progress("Loading the model on the replicas"))
            return RayAnswerer(self.cluster, settings, self.local.pictures)
        return self.local.load(settings, on_progress)

    def _on_zerogpu(self, settings: Settings, on_progress: ProgressCallback) -> Answerer:
        if not is_zerogpu():
            raise FrametalkError("--backend zerogpu runs only on a Hugging Face Space that has ZeroGPU.")
        with MODEL_BUILD_LOCK:
            from pipeline.answerers.zerogpu.answerer import ZeroGpuAnswerer
            from pipeline.models.loading import load_for_zerogpu

            model = load_for_zerogpu(settings, self.local.weights_cache, on_progress)
            return ZeroGpuAnswerer(model, self.local.pictures, self.local.media_cache)
