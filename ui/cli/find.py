"""`frametalk find` searches videos and photos for a phrase."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pipeline import Chat, Findings, FrametalkError, Settings
from pipeline.checks.finder import clean_phrase
from pipeline.checks.wording import between, coverage
from pipeline.errors import writing
from pipeline.media import probe
from pipeline.media.preview import write_preview
from pipeline.media.source import UnreadableError
from pipeline.owner import LOCAL_OWNER
from pipeline.services import Services
from pipeline.strings import one_line
from pipeline.turn import ALL_SOURCES
from ui.cli.files import scratch_folder, subtitles_beside
from ui.cli.options import option, options_for
from ui.cli.terminal import print_aside, printable, progress_line

SETTINGS = [name for name in Settings.model_fields if name not in ("home", "model_only")]


@options_for("settings", Settings, *SETTINGS)
def find(
    phrase: Annotated[str, typer.Argument(help='What to look for, such as "a red car".')],
    paths: Annotated[list[Path], typer.Argument(help="Videos, photos, sound files, or folders of them.")],
    as_json: Annotated[bool, option("json", "Print each span as one line of JSON.")] = False,
    clips: Annotated[
        Path | None, option("clips", "Cut each sure span out into this folder, as an MP4 file.")
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Print the spans in which a phrase is seen, said or written. Exit with status 1 if none is sure."""
    phrase, files = clean_phrase(phrase), _files(paths, clips, settings.fps)
    has_sure_span = False
    with (
        scratch_folder() as scratch,
        closing(Services(settings.model_copy(update={"home": scratch / "home"}))) as services,
    ):
        chat = Chat(services.settings, services=services)
        with progress_line() as show:
            chat.load(show)
        for path in files:
            uploads = [chat.history().attach(path)]
            if uploads[0].info.duration:
                uploads += map(chat.history().attach, subtitles_beside(path))
            with progress_line() as show:
                (findings,) = chat.find(phrase, uploads, wait_for=ALL_SOURCES, on_progress=show)
            _print(path, findings, as_json)
            has_sure_span |= any(span.sure for span in findings.spans)
            if clips and findings.upload.info.duration:
                _cut_clips(path, findings, clips)
            # A folder may be larger than the temporary disk.
            services.uploads.discard(LOCAL_OWNER, uploads, keep_cache=True)
    raise typer.Exit(0 if has_sure_span else 1)


def _files(paths: Sequence[Path], clips: Path | None, fps: float) -> list[Path]:
    """Return the files to search. An unreadable one is an error if named, and is skipped in a folder."""
    files = []
    for path in paths:
        if not path.is_dir():
            if probe(path, one_line(str(path)), fps).kind == "subtitles":
                raise FrametalkError(
                    f"Cannot search {one_line(str(path))} alone; name its video, which uses it."
                )
            files.append(path)
            continue
        for file in sorted(file for file in path.rglob("*") if file.is_file()):
            is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
            is_own_clip = (
                clips and clips.resolve() != path.resolve() and file.resolve().is_relative_to(clips.resolve())
            )
            if is_hidden or is_own_clip:
                continue
            try:
                if probe(file, one_line(str(file)), fps).kind != "subtitles":
                    files.append(file)
            except UnreadableError as error:
                print_aside(f"{error} It is skipped.")
    if not files:
        raise FrametalkError(f"There is no video, photo or sound in {one_line(', '.join(map(str, paths)))}.")
    return list(dict.fromkeys(files))


def _print(path: Path, findings: Findings, as_json: bool) -> None:
    name = one_line(str(path))
    for span in findings.spans:
        if as_json:
            print(json.dumps({"file": name, **asdict(span)}), flush=True)
        else:
            how = span.source if span.sure else f"possibly {span.source}"
            print(printable(f"{name}\t{between(span.start, span.end)}\t{how}\t{span.text}"), flush=True)
    checked = [f"{name}: {coverage([findings])}"] if findings.frames_checked else []
    for notice in (*findings.upload.info.notices, *findings.notices, *checked):
        print_aside(notice)


def _cut_clips(path: Path, findings: Findings, folder: Path) -> None:
    name = one_line(str(path))
    for start, end in dict.fromkeys((span.start, span.end) for span in findings.spans if span.sure):
        # The hash keeps apart files that have the same name in different folders.
        target = folder / f"{one_line(path.stem)[:48]}-{findings.upload.sha256[:6]}-{start:.1f}-{end:.1f}.mp4"
        with writing(f"the clips in {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            write_preview(
                path, name, findings.upload.info, target, "mp4", lambda share: None, (start, end), None
            )
