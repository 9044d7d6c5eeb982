"""`frametalk look` describes a file and saves the frames that the model would get."""

import json
import tempfile
import threading
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from pipeline import Settings
from pipeline.conversation import Shown, Upload
from pipeline.errors import writing
from pipeline.evidence.frames import FrameSelector
from pipeline.media import open_media
from pipeline.runtime.tasks import TaskQueue
from pipeline.store.media_cache import MediaCache
from pipeline.store.pictures import PictureReader, PictureStore
from pipeline.strings import one_line
from ui import wording
from ui.cli.files import local_file, scratch_folder
from ui.cli.options import option, options_for
from ui.cli.terminal import print_aside, printable, progress_line


@options_for("settings", Settings, "frames", "fps", "video_reader")
def look(
    file: Annotated[str, typer.Argument(help="The video, photo, folder of frames or URL to inspect.")],
    out: Annotated[
        Path | None, option("out", "The folder to save the frames in. The default is a new temporary folder.")
    ] = None,
    as_json: Annotated[bool, option("json", "Print the result as JSON.")] = False,
    *,
    settings: Settings,
) -> None:
    """Describe a file and save the frames that the model would see.

    The frames are saved as PNG files. No model is loaded.
    """
    with scratch_folder() as scratch, progress_line() as show, closing(TaskQueue()) as tasks:
        path, name = local_file(file, scratch, show)
        with closing(open_media(path, name, settings.fps)) as source:
            info = source.info
        # Select the frames as a chat would, but read the file in place and use a temporary cache.
        cache = MediaCache(scratch / "cache", 10**12)
        pictures = PictureStore(lambda sha256: path, cache, settings.fps)
        selector = FrameSelector(settings, pictures, cache, tasks)
        shown = Shown(upload := Upload("", "file", name, info))
        if info.kind == "video":
            shown = selector.overview(upload, selector.count(upload), threading.Event(), show)
        written = _write(pictures, shown, out, one_line(path.stem)[:48])
    notices = [*info.notices, *selector.notices([shown])]

    if as_json:
        facts = {"kind": info.kind, "width": info.width, "height": info.height, "duration": info.duration}
        chosen = [{"time": time, "path": path} for time, path in written]
        print(json.dumps({**facts, "frames": chosen, "notices": notices}))
        return
    print(printable(f"{name}: {info.kind}, {wording.describe_media(info)}"))
    for time, saved in written:
        print(printable(f"{time:9.2f} s  {saved}"))
    for notice in notices:
        print_aside(notice)


def _write(pictures: PictureStore, shown: Shown, out: Path | None, stem: str) -> list[tuple[float, str]]:
    written = []
    with closing(PictureReader(pictures)) as read, writing(f"the frames in {out or 'a temporary folder'}"):
        folder = out or Path(tempfile.mkdtemp(prefix="frametalk-look-"))
        folder.mkdir(parents=True, exist_ok=True)
        for index, time in enumerate(shown.times or [0.0]):
            target = folder.absolute() / f"{stem}-frame-{index + 1:03}.png"
            read(shown, index).save(target, compress_level=1)
            written.append((time, str(target)))
    return written
