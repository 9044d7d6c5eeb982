"""Frames as research code takes them: evenly spaced by index, first and last included, decoded by decord."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from pipeline.errors import FrametalkError
from pipeline.media.source import TIME_DECIMALS, UnreadableError

PROGRAM = Path(__file__).with_name("decord_process.py")
TIMEOUT_SECONDS = 15  # and a second more for each frame


class DecordError(UnreadableError):
    pass


def check_decord() -> None:
    if not find_spec("decord"):
        raise FrametalkError("--video-reader decord needs decord, which has no build for this platform.")


def decord_frames(
    path: Path, name: str, count: int, indices: Sequence[int] = ()
) -> Iterator[tuple[int, float, bytes]]:
    """Each frame's index, time and PNG. The file must have passed `open_video`: decord follows playlists."""
    with tempfile.TemporaryDirectory(prefix="frametalk-") as folder:
        # -P keeps this folder's modules off the program's path.
        command = [
            sys.executable,
            "-P",
            str(PROGRAM),
            str(path.absolute()),
            folder,
            *map(str, (count, *indices)),
        ]
        try:
            output = subprocess.run(command, capture_output=True, check=True, timeout=TIMEOUT_SECONDS + count)
        except subprocess.SubprocessError as error:
            raise DecordError(name, "decord failed on it, or took too long") from error
        for index, time in json.loads(output.stdout.splitlines()[-1]):
            yield index, round(max(time, 0), TIME_DECIMALS), Path(folder, f"{index}.png").read_bytes()
