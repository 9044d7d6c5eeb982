"""`frametalk ask`: a chat in the terminal."""

import json
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from pipeline import AnswerSettings, Chat, Done, FrametalkError, Progress, Settings, Showing, Text
from pipeline.errors import writing
from pipeline.media import probe
from ui import wording
from ui.cli.options import option, options_for
from ui.cli.terminal import print_aside, print_error, printable, progress_line

HINT = "Type a question. /attach FILE... adds files, /new starts over, Ctrl-C stops an answer, /quit ends."


@options_for("settings", Settings, *(name for name in Settings.model_fields if name != "home"))
@options_for("answer_settings", AnswerSettings)
def ask(
    files: Annotated[list[Path] | None, typer.Argument(help="Videos and photos for the first turn.")] = None,
    question: Annotated[
        list[str] | None,
        typer.Option("--question", "-q", help="One turn; repeat it for more. [env var: FRAMETALK_QUESTION]"),
    ] = None,
    as_json: Annotated[bool, option("json", "Print one line of JSON a turn.")] = False,
    *,
    settings: Settings,
    answer_settings: AnswerSettings,
) -> None:
    """Ask about videos and photos. Without a question, chat interactively. The chat is not saved."""
    files = _readable(files or [])  # before the model, which takes seconds to load
    # Not left to typer, which would split the variable into a question for each word.
    questions = question or list(filter(None, [os.environ.get("FRAMETALK_QUESTION")]))
    with writing("a temporary chat"):
        home = tempfile.TemporaryDirectory(prefix="frametalk-")
    with home:
        chat = Chat(settings.model_copy(update={"home": Path(home.name)}))
        with progress_line() as show:
            chat.load(show)
        terminal = TerminalChat(chat, answer_settings, as_json, files)
        for text in questions:
            terminal.turn(text)
        if not questions:
            terminal.converse()


class TerminalChat:
    def __init__(self, chat: Chat, settings: AnswerSettings, as_json: bool, files: list[Path]) -> None:
        self._chat = chat
        self._settings = settings
        self._as_json = as_json
        self._files = files  # go with the next question
        self._chat_id = chat.new_id()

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
        events = self._chat.ask(question, self._files, chat_id=self._chat_id, settings=self._settings)
        with closing(events), ExitStack() as spinner:
            show = spinner.enter_context(progress_line())
            for event in events:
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
            self._files += _readable(_typed_paths(rest))
        elif line:
            self.turn(line)

    def _finish(self, done: Done, showing: Showing) -> None:
        if self._as_json:
            print(json.dumps(_record(done, showing)), flush=True)
            return
        print(flush=True)
        for notice in done.notices:
            print_aside(notice)
        if sys.stderr.isatty():
            print_aside(wording.figures(done))


def _readable(files: Sequence[Path]) -> list[Path]:
    for file in files:
        probe(file, str(file))
    return list(files)


def _typed_paths(text: str) -> list[Path]:
    """Quoted as in a shell, which is how a terminal pastes a dropped file."""
    try:
        return [Path(word).expanduser() for word in shlex.split(text)]
    except (ValueError, RuntimeError) as error:
        raise FrametalkError(f"Cannot tell which files {text} names: {str(error).lower()}.") from error


def _record(done: Done, showing: Showing) -> dict[str, object]:
    return {
        "answer": done.answer,
        "finish": done.finish,
        "ttft_s": done.ttft_s,
        "tokens": len(done.token_ids),
        "tokens_per_s": done.tokens_per_s,
        "prompt_tokens": done.prompt_tokens,
        "cached_tokens": done.cached_tokens,
        "frames_encoded": done.frames_encoded,
        "frames": [
            {"file": shown.upload.name, "time": time}
            for shown in showing.in_context
            for time in shown.times or [0.0]
        ],
        "notices": done.notices,
    }
