"""A conversation as plain data. Media are named by the hash of their bytes, never by a path."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["image", "video"]
Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class MediaInfo:
    """What a file holds, as a player would display it."""

    kind: Kind
    width: int
    height: int
    duration: float | None  # seconds; None for an image
    mime: str
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Upload:
    """A file that one owner has attached."""

    id: str
    sha256: str
    name: str
    info: MediaInfo


@dataclass(frozen=True)
class Shown:
    """An upload exactly as the model is shown it."""

    upload: Upload
    times: tuple[float, ...] = ()  # a video's frames, in seconds from its first
    tiles: tuple[int, int] = (1, 1)  # an image's rows and columns


@dataclass(frozen=True)
class Message:
    role: Role
    text: str
    media: tuple[Shown, ...] = ()
    # An answer's own tokens. Its text may tokenize differently, which would miss the cache.
    token_ids: tuple[int, ...] = ()


@dataclass(frozen=True)
class ModelIdentity:
    name: str
    revision: str
    backend: str
    backend_version: str
    device: str
    quantize: str
