"""Deletes guests' chats and files once they have expired, and runs the stores' other periodic clean-up."""

import threading
import time
from collections.abc import Callable

from pipeline.failures import log_failure
from pipeline.history import History
from pipeline.owner import OwnerKind
from pipeline.services import Services

CHECK_SECONDS = 60


def expire(services: Services, before: float) -> None:
    """Delete the guests' chats that have had no question since `before`, and their older unsent files."""
    for owner, chat_id in services.chats.idle(OwnerKind.GUEST, before):
        History(services, owner).delete(chat_id)
    services.uploads.discard_unsent(before, [OwnerKind.GUEST])


def clean_up_periodically(services: Services, guest_hours: float, stop: threading.Event) -> None:
    def attempt(job: Callable[[], None]) -> None:
        try:
            job()
        except Exception as error:
            log_failure("The periodic clean-up failed", error)

    attempt(services.media_cache.trim)  # Otherwise the first request would have to measure the cache.
    while not stop.is_set():
        attempt(lambda: expire(services, time.time() - guest_hours * 3600))
        attempt(services.uploads.sweep_if_due)
        stop.wait(CHECK_SECONDS)
