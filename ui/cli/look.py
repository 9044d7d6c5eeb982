"""`frametalk look`: what a file is, and which frames the model would get."""

import json
import tempfile
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from pipeline import Settings
from pipeline.errors import writing
from pipeline.media import open_media
from pipeline.media.sampling import frame_count, sample_frames
from pipeline.text import one_line
from ui import wording
from ui.cli.options import option, options_for
from ui.cli.terminal import print_aside, printable


@options_for("settings", Settings, "frames")
def look(
    file: Annotated[Path, typer.Argument(help="A video or a photo.")],
    out: Annotated[
        Path | None, option("out", "The folder for the frames; by default a temporary one.")
    ] = None,
    as_json: Annotated[bool, option("json", "Print JSON.")] = False,
    *,
    settings: Settings,
) -> None:
    """Say what a file is, and write the frames that would be chosen. Loads no model."""
    name = one_line(str(file))
    written = []
    with closing(open_media(file, name)) as source:
        info = source.info
        frames = sample_frames(source, frame_count(info.duration or 0, settings.frames))
        first = next(frames)  # a file that cannot be decoded leaves no empty folder behind
        with writing(f"the frames in {out or 'a temporary folder'}"):
            folder = out or Path(tempfile.mkdtemp(prefix="frametalk-look-"))
            folder.mkdir(parents=True, exist_ok=True)
            for number, frame in enumerate(chain([first], frames), 1):
                path = folder.absolute() / f"{one_line(file.stem)[:48]}-frame-{number:03}.png"
                frame.image.save(path, compress_level=1)
                written.append((frame.time, str(path)))

    if as_json:
        facts = {"kind": info.kind, "width": info.width, "height": info.height, "duration": info.duration}
        chosen = [{"time": time, "path": path} for time, path in written]
        print(json.dumps({**facts, "frames": chosen, "notices": info.notices}))
        return
    print(printable(f"{name}: {info.kind}, {wording.describe_media(info)}"))
    for time, saved in written:
        print(printable(f"{time:9.2f} s  {saved}"))
    for notice in info.notices:
        print_aside(notice)
