"""Records that something was deleted, where every process can see it."""

import time
from contextlib import suppress
from pathlib import Path


class Tombstones:
    """A set of names on disk. Each is an empty file, so that one can be added when the disk is full."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, name: str) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        (self.folder / name).touch()

    def remove(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)

    def has(self, name: str, max_age_s: float) -> bool:
        with suppress(FileNotFoundError):
            return time.time() - (self.folder / name).stat().st_mtime < max_age_s
        return False

    def names(self) -> list[str]:
        return [path.name for path in self.folder.glob("*")]

    def expire(self, max_age_s: float) -> None:
        for name in self.names():
            if not self.has(name, max_age_s):
                self.remove(name)
