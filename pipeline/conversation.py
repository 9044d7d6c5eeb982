"""The plain data types of a conversation. Media are identified by the hash of their bytes, never by path."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["image", "video", "subtitles"]
Role = Literal["system", "user", "assistant"]
Box = tuple[int, int, int, int]  # x, y, width and height, in displayed pixels


@dataclass(frozen=True)
class Origin:
    """The place in another file that an image was cut from."""

    sha256: str  # of the source file
    time: float | None  # the frame's time in seconds; None unless the source is a video
    box: Box | None  # None for the whole frame


@dataclass(frozen=True)
class MediaInfo:
    """A file's kind, size and duration. The size is in pixels, as a player would display it."""

    kind: Kind
    width: int
    height: int
    duration: float | None  # seconds; None unless it is a video
    mime: str
    notices: tuple[str, ...] = ()  # what the user should know about how the file is read
    origin: Origin | None = None  # set if this is a frame or a region that was cut from another file
    # The height of the small text in a photo, as a fraction of its longer side. None if it has no text.
    letter_height: float | None = None


@dataclass(frozen=True)
class Upload:
    """A file that an owner has attached. Uploads with the same `sha256` share one stored copy."""

    id: str
    sha256: str
    name: str  # the file name, without its folder
    info: MediaInfo


@dataclass(frozen=True)
class Shown:
    """An upload as the model receives it: which frames of a video, or how many tiles of an image."""

    upload: Upload
    times: tuple[float, ...] = ()  # the times of a video's selected frames, in seconds from its first frame
    tiles: tuple[int, int] = (1, 1)  # the (rows, columns) that an image is split into
    indices: tuple[int, ...] = ()  # the selected frames' indices, if decord reads the video
    edge: int = 0  # the side in pixels that frames are scaled down to; 0 uses the model's own preprocessing

    @property
    def labels(self) -> list[float]:
        """The timestamps that label the frames in a prompt. They ascend even if the frames are reversed."""
        return sorted(self.times)


@dataclass(frozen=True)
class Passage:
    """A timed piece of a video's transcript or subtitles. `start` and `end` are in seconds."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Evidence:
    """The frames and passages that were retrieved from a video for one question.

    They are shown to the model in addition to the video's overview, which is the base set of frames that is
    selected when the video is sent.
    """

    upload: Upload
    times: tuple[float, ...] = ()  # the times of the retrieved frames, in seconds
    passages: tuple[Passage, ...] = ()


@dataclass(frozen=True)
class Message:
    """One message of the conversation that is sent to the model."""

    role: Role
    text: str
    media: tuple[Shown, ...] = ()
    # The token ids that an answer was generated as. Tokenizing its text again may give different ids,
    # which would miss the prefix cache.
    token_ids: tuple[int, ...] = ()
    evidence: tuple[Evidence, ...] = ()


@dataclass(frozen=True)
class ModelIdentity:
    """Which model gave an answer, and how it was run."""

    name: str
    revision: str
    backend: str
    backend_version: str
    device: str
    quantize: str
