"""Opens the two disk caches: one for converted weights, and one for data computed from media."""

from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.weights_cache import WeightsCache


def open_caches(settings: Settings) -> tuple[WeightsCache, MediaCache]:
    return (
        WeightsCache(settings.cache / "weights", settings.weights_cache_mb * 10**6),
        MediaCache(settings.cache / "media", settings.media_cache_mb * 10**6),
    )
