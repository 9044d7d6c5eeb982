"""Frametalk's Python interface. These names are public; every module below is not."""

from typing import TYPE_CHECKING

from pipeline.errors import FrametalkError
from pipeline.events import Done, Event, Notice, Progress, Showing, Text
from pipeline.settings import AnswerSettings, Settings

if TYPE_CHECKING:
    from pipeline.chat import Chat

__all__ = [
    "AnswerSettings",
    "Chat",
    "Done",
    "Event",
    "FrametalkError",
    "Notice",
    "Progress",
    "Settings",
    "Showing",
    "Text",
]


def __getattr__(name: str) -> object:
    """`Chat` brings the video readers, which the engine and the back ends can do without."""
    if name != "Chat":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipeline.chat import Chat

    return Chat
