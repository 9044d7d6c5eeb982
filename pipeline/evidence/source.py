"""Defines the evidence source interface. A source builds a searchable, timed track from a video."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, ClassVar

from pipeline.conversation import Passage, Upload
from pipeline.runtime.tasks import Task


class SourceName(StrEnum):
    """The values are public: `Chat.ask` takes them in `wait_for`."""

    SPEECH = "speech"
    INDEX = "index"


@dataclass(frozen=True)
class Match:
    time: float
    passage: int | None = None  # an index into `Track.passages`, or None when a frame matched
    score: float = 0.0  # a frame's logit, which is comparable between videos
    is_strong: bool = True  # a weak match is offered in the search box, but not shown to the model


class Track(ABC):
    """What one source has built so far for one video. It grows while its task runs."""

    def __init__(self, video: Upload, task: Task[Any]) -> None:
        self.video = video
        self.task = task

    @property
    def passages(self) -> Sequence[Passage]:
        """The track's timed text, in order. A track of frames has none."""
        return ()

    @property
    @abstractmethod
    def is_empty(self) -> bool: ...

    @abstractmethod
    def search(self, keywords: Sequence[str], limit: int) -> list[Match]:
        """Return the best matches first."""

    @abstractmethod
    def pending_notice(self) -> str:
        """Tell the user what an answer may miss because the track is not finished."""

    @abstractmethod
    def failure_notice(self, cause: str) -> str:
        """Tell the user why the track could not be built or searched."""


class EvidenceSource(ABC):
    """Builds one kind of track. It is stateless: its work is in the task queue and the media cache."""

    name: ClassVar[SourceName]
    has_text: ClassVar[bool]  # its tracks hold passages; otherwise they hold frames
    disabled_by: str | None = None  # the option that has turned it off, if any

    def is_needed(self, video: Upload) -> bool:
        """Return whether questions about this video use the source."""
        return True

    @abstractmethod
    def track(self, video: Upload, subtitles: Upload | None = None) -> Track:
        """Return the video's track at once. If it is not finished, start or resume it in the background."""
