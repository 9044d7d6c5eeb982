"""Identifies who a chat, an upload or a review belongs to."""

from dataclasses import dataclass
from enum import Enum
from typing import Self


class OwnerKind(Enum):
    """Each value is the prefix under which such owners are stored, so it must never change."""

    ACCOUNT = "user "
    API_KEY = "key "
    GUEST = "guest "  # their chats expire
    REVIEW = "review "  # a review owns copies of its files
    API_FILES = "files of "  # uploads to /v1/files, which stay until they are deleted
    INLINE_MEDIA = "inline "  # files that were sent inside API requests
    PLAIN = ""  # a browser, the desktop, or a name that a Python caller chose


@dataclass(frozen=True)
class Owner:
    """`str(owner)` is the form that is stored and that the public API takes. `Owner.of` reverses it."""

    kind: OwnerKind
    name: str

    @classmethod
    def of(cls, owner: str | Self) -> Self:
        if not isinstance(owner, str):
            return owner
        kind = next(kind for kind in OwnerKind if owner.startswith(kind.value))
        return cls(kind, owner.removeprefix(kind.value))

    def __str__(self) -> str:
        return self.kind.value + self.name

    @property
    def is_guest(self) -> bool:
        return self.kind is OwnerKind.GUEST

    @property
    def api_files(self) -> "Owner":
        """The owner of this owner's uploads to /v1/files."""
        return Owner(OwnerKind.API_FILES, str(self))

    @property
    def inline_media(self) -> "Owner":
        """The owner of the files that this owner sent inside API requests."""
        return Owner(OwnerKind.INLINE_MEDIA, str(self))


LOCAL_OWNER = Owner(OwnerKind.PLAIN, "local")
