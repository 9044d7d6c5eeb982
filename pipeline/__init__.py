"""Frametalk's Python interface. These names are public; every module below is not."""

from pipeline.chat import Chat
from pipeline.errors import FrametalkError
from pipeline.events import Done, Event, Notice, Progress, Showing, Text
from pipeline.settings import AnswerSettings, Settings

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
