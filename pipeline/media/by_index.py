"""Samples frames as research code does: with decord, evenly spaced by index from the first to the last."""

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
TIMEOUT_SECONDS = 15  # plus one second per frame


class DecordError(UnreadableError):
    pass


def check_decord() -> None:
    if not find_spec("decord"):
        raise FrametalkError("--video-reader decord needs decord, which has no build for this platform.")


def decord_frames(
    path: Path, name: str, count: int, indices: Sequence[int] = ()
) -> Iterator[tuple[int, float, bytes]]:
    """Yield (index, time, PNG) for the frames at `indices`, or else for up to `count` evenly spaced ones.

    The file must already have passed `open_video`, because decord would follow a playlist to other files.
    """
    with tempfile.TemporaryDirectory(prefix="frametalk-") as folder:
        # -P keeps the script's directory off sys.path, so that this package's modules shadow nothing.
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
