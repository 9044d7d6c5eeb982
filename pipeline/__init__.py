"""Frametalk's Python interface. These names are public; every module below is not."""

from typing import TYPE_CHECKING

from pipeline.conversation import Evidence, ModelIdentity, Shown, Upload
from pipeline.errors import FrametalkError
from pipeline.events import Done, Event, Notice, Progress, Showing, Text, Turn
from pipeline.settings import AnswerSettings, Settings

if TYPE_CHECKING:
    from pipeline.chat import Chat

__all__ = [
    "AnswerSettings",
    "Chat",
    "Done",
    "Event",
    "Evidence",
    "FrametalkError",
    "ModelIdentity",
    "Notice",
    "Progress",
    "Settings",
    "Showing",
    "Shown",
    "Text",
    "Turn",
    "Upload",
]


def __getattr__(name: str) -> object:
    """`Chat` brings the video readers, which the engine and the back ends can do without."""
    if name != "Chat":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipeline.chat import Chat

    return Chat
