"""What the caches share."""

from pathlib import Path
from zlib import crc32


def checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            value = crc32(chunk, value)
    return value
