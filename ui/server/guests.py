"""Visitors to a public server, whose chats and files are kept only for a while."""

import logging
import threading
import time

from pipeline.chat import Chat
from pipeline.errors import FrametalkError

log = logging.getLogger(__name__)

GUEST = "guest "  # before such an owner's name, so that nobody else's chat can expire
ROUND_SECONDS = 60


def is_guest(owner: str) -> bool:
    return owner.startswith(GUEST)


def expire(chat: Chat, before: float) -> None:
    """Delete the guests' chats that were last asked in before that time, and the files unsent since."""
    for owner, chat_id in chat.home.chats.idle(GUEST, before):
        chat.history(owner).delete(chat_id)
    chat.home.uploads.discard_unsent(before, GUEST)


def keep_expiring(chat: Chat, hours: float, stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            expire(chat, time.time() - hours * 3600)
        except (FrametalkError, OSError) as error:
            log.warning("The guests' old chats could not be deleted: %s", error)
        stop.wait(ROUND_SECONDS)
