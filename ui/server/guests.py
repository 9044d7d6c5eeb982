"""Deletes guests' chats and files once they have expired."""

import logging
import threading
import time

from pipeline import FrametalkError
from pipeline.history import History
from pipeline.owner import OwnerKind
from pipeline.services import Services

log = logging.getLogger(__name__)

CHECK_SECONDS = 60


def expire(services: Services, before: float) -> None:
    """Delete the guests' chats that have had no question since `before`, and their older unsent files."""
    for owner, chat_id in services.chats.idle(OwnerKind.GUEST, before):
        History(services, owner).delete(chat_id)
    services.uploads.discard_unsent(before, [OwnerKind.GUEST])


def expire_periodically(services: Services, hours: float, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            expire(services, time.time() - hours * 3600)
        except (FrametalkError, OSError) as error:
            log.warning("The guests' old chats could not be deleted: %s", error)
        stop.wait(CHECK_SECONDS)
