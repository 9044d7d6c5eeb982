import pytest

from pipeline.store.media_cache import MediaCache
from tests.support.parity import Asked


@pytest.fixture
def ask(load, tmp_path):
    """Return a function that loads a model to be asked.

    All its models share one media cache, so an incomplete cache key shows up as wrong logits.
    """

    def ask(folder, backend="torch", **fields):
        fields = {name: str(value) for name, value in fields.items()}
        model = load(folder, backend=backend, quantize="none", kv_cache_mb=1, **fields)
        return Asked(model, MediaCache(tmp_path / "media", 10**8))

    return ask
