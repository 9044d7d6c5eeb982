"""File helpers that are shared by the caches and the upload store."""

from pathlib import Path
from zlib import crc32

ABANDONED_AFTER_S = 24 * 3600  # a file left unfinished or unsent for this long is removed


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            value = crc32(chunk, value)
    return value
