"""Opens the two disk caches: one for converted weights, and one for data computed from media."""

from pipeline.settings import Settings
from pipeline.store.media_cache import MediaCache
from pipeline.store.tombstones import Tombstones
from pipeline.store.weights_cache import WeightsCache


def open_caches(settings: Settings) -> tuple[WeightsCache, MediaCache]:
    # Several homes may share a cache, and what one of them deletes must not stop the others from caching.
    deleted = Tombstones(settings.home / "deleted")
    return (
        WeightsCache(settings.cache / "weights", settings.weights_cache_mb * 10**6),
        MediaCache(settings.cache / "media", settings.media_cache_mb * 10**6, deleted),
    )
