"""`frametalk ask`: a chat in the terminal."""

import json
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from pipeline import AnswerSettings, Chat, Done, FrametalkError, Progress, Settings, Showing, Text
from pipeline.conversation import Shown
from pipeline.evidence.catalog import EvidenceCatalog
from pipeline.evidence.source import SourceName
from pipeline.media import probe
from pipeline.media.download import is_url
from pipeline.media.region import Mark, MarkedFile
from pipeline.services import Services
from pipeline.turn import ALL_SOURCES
from ui import wording
from ui.cli.files import local_file, mark_of, scratch_folder
from ui.cli.options import option, options_for, or_variable, repeated
from ui.cli.terminal import print_aside, print_error, printable, progress_line

HINT = "Type a question. /attach FILE... adds files; also /timeline, /new and /quit. Ctrl-C stops an answer."


@options_for("settings", Settings, *(name for name in Settings.model_fields if name != "home"))
@options_for("answer_settings", AnswerSettings)
def ask(
    files: Annotated[
        list[str] | None, typer.Argument(help="Videos, photos, subtitles, folders of frames or URLs.")
    ] = None,
    question: Annotated[list[str] | None, repeated("question", "One turn; repeat it for more.", "-q")] = None,
    as_json: Annotated[bool, option("json", "Print one line of JSON a turn.")] = False,
    region: Annotated[
        str | None, option("region", "Ask about this part of the file: X,Y,W,H in pixels.")
    ] = None,
    mask: Annotated[
        Path | None, option("mask", "Ask about the part that is bright or opaque in this picture.")
    ] = None,
    at: Annotated[
        str | None, option("at", "Ask about a video's frame at this time, or a region of it.")
    ] = None,
    wait_for_index: Annotated[bool, option("wait_for_index", "Index a long video before answering.")] = False,
    *,
    settings: Settings,
    answer_settings: AnswerSettings,
) -> None:
    """Ask about videos and photos. Without a question, chat interactively. The chat is not saved."""
    questions = or_variable("question", question)
    mark = mark_of(region, mask, at)
    if mark and len(files or []) != 1:
        raise FrametalkError("--region, --mask and --at are for exactly one file.")
    if questions and not wait_for_index:
        # There is no idle moment in which to build an index. One that is cached is still searched.
        settings = settings.model_copy(update={"index_seconds": 0})
    with (
        scratch_folder() as scratch,
        closing(Services(settings.model_copy(update={"home": scratch / "home"}))) as services,
    ):
        chat, catalog = Chat(services.settings, services=services), services.evidence(settings)
        terminal = TerminalChat(chat, catalog, answer_settings, as_json, wait_for_index, scratch)
        terminal.attach(files or [], mark)  # before the model, which takes seconds to load
        with progress_line() as show:
            chat.load(show)
        for text in questions:
            terminal.turn(text)
        if not questions:
            terminal.converse()


class TerminalChat:
    def __init__(
        self,
        chat: Chat,
        catalog: EvidenceCatalog,
        settings: AnswerSettings,
        as_json: bool,
        wait_for_index: bool,
        scratch: Path,
    ) -> None:
        self._chat = chat
        self._index = catalog.sources[SourceName.INDEX]
        self._settings = settings
        self._as_json = as_json
        self._wait_for = ALL_SOURCES if wait_for_index else (SourceName.SPEECH,)
        self._scratch = scratch
        self._files: list[Path | MarkedFile] = []  # go with the next question
        self._chat_id = chat.new_id()

    def attach(self, arguments: Sequence[str], mark: Mark | None = None) -> None:
        with progress_line() as show:
            files = [local_file(argument, self._scratch, show) for argument in arguments]
        for path, name in files:
            probe(path, name, self._chat.settings.fps)
        self._files += [MarkedFile(path, mark) if mark else path for path, _ in files]

    def converse(self) -> None:
        interactive = sys.stdin.isatty()
        if interactive:
            print_aside(HINT)
        while True:
            if interactive:
                print("> ", end="", file=sys.stderr, flush=True)
            line = sys.stdin.readline().removeprefix("\ufeff")  # a file of questions saved on Windows
            if not line or line.strip() == "/quit":
                return
            try:
                self._obey(line.strip())
            except FrametalkError as error:
                if not interactive:
                    raise
                print_error(str(error))
            except KeyboardInterrupt:
                print_aside("\nStopped")

    def turn(self, question: str) -> None:
        with ExitStack() as stack:
            spinner = stack.enter_context(ExitStack())
            show = spinner.enter_context(progress_line())
            events = self._chat.ask(
                question,
                self._files,
                chat_id=self._chat_id,
                settings=self._settings,
                wait_for=self._wait_for,
                on_progress=show,
            )
            for event in stack.enter_context(closing(events)):
                match event:
                    case Progress():
                        show(event)
                    case Showing():
                        showing, self._files = event, []
                    case Text() if not self._as_json:
                        spinner.close()
                        print(printable(event.text), end="", flush=True)
                    case Done():
                        spinner.close()
                        self._finish(event, showing)

    def _obey(self, line: str) -> None:
        command, _, rest = line.partition(" ")
        if command == "/new":
            self._chat_id, self._files = self._chat.new_id(), []
        elif command == "/attach":
            self.attach(_typed_files(rest))
        elif line:
            self.turn(line)

    def _finish(self, done: Done, showing: Showing) -> None:
        done = replace(done, notices=(*done.notices, *self._unindexed(showing)))
        if self._as_json:
            print(json.dumps(_record(done, showing)), flush=True)
            return
        print(flush=True)
        for notice in done.notices:
            print_aside(notice)
        if sys.stderr.isatty():
            print_aside(wording.figures(done))

    def _unindexed(self, showing: Showing) -> list[str]:
        return [
            f"{video.name} has no index, so answers may miss a short moment; --wait-for-index makes one."
            for video in (shown.upload for shown in showing.media)
            if self._index.is_needed(video) and not self._chat.settings.index_seconds
            if self._index.track(video).is_empty
        ]


def _typed_files(text: str) -> list[str]:
    """Quoted as in a shell, which is how a terminal pastes a dropped file."""
    try:
        return [word if is_url(word) else str(Path(word).expanduser()) for word in shlex.split(text)]
    except (ValueError, RuntimeError) as error:
        raise FrametalkError(f"Cannot tell which files {text} names: {str(error).lower()}.") from error


def _record(done: Done, showing: Showing) -> dict[str, object]:
    return {
        "answer": done.answer,
        "finish": done.finish,
        "ttft_s": done.ttft_s,
        "tokens": done.tokens,
        "tokens_per_s": done.tokens_per_s,
        "prompt_tokens": done.prompt_tokens,
        "cached_tokens": done.cached_tokens,
        "frames_encoded": done.frames_encoded,
        "frames": [frame for shown in showing.in_context for frame in _frames(shown)],
        "moments": [{"file": e.upload.name, "time": time} for e in showing.evidence for time in e.times],
        "speech": [{"file": e.upload.name, **asdict(p)} for e in showing.evidence for p in e.passages],
        "notices": done.notices,
    }


def _frames(shown: Shown) -> list[dict[str, object]]:
    name, origin = shown.upload.name, shown.upload.info.origin
    if origin:
        return [{"file": name, "time": origin.time or 0.0, "region": origin.box}]
    return [{"file": name, "time": time} for time in shown.times or [0.0]]
