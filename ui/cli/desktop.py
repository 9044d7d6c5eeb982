"""`frametalk desktop`: the page in a window of its own."""

import secrets
import socket
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import typer

from pipeline import Chat, FrametalkError, Settings
from pipeline.chat import check_count
from ui.cli.options import options_for
from ui.cli.serve import Candidates, CandidatesMb, load_and_wait, offer, until_interrupted
from ui.cli.terminal import print_error
from ui.desktop.window import Window

USUAL_PORT = 47860  # the page's settings are remembered by port


@options_for("settings", Settings)
def desktop(
    files: Annotated[list[Path] | None, typer.Argument(help="Videos or photos to attach.")] = None,
    candidates: Candidates = None,
    candidates_mb: CandidatesMb = None,
    *,
    settings: Settings,
) -> None:
    """Open the page in a window. Closing it stops the server."""
    offered, budget = offer(candidates, candidates_mb, settings)
    chat, key = Chat(settings), secrets.token_hex(32)
    check_count(files := files or [])
    query = urlencode({"key": key, "file": [chat.history().attach(file).id for file in files]}, doseq=True)
    listener = _listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/?{query}"
    with until_interrupted(), closing(Window(settings.home / "window")) as window:
        from ui.application import WebServer  # takes seconds, in which the window opens

        try:
            with WebServer(chat, listener, offered, budget, key=key) as server:
                window.show(url, print_error)
                load_and_wait(chat, server)
        except FrametalkError as error:
            window.show_error(str(error))
            raise


def _listen() -> socket.socket:
    with suppress(OSError):
        return socket.create_server(("127.0.0.1", USUAL_PORT))
    return socket.create_server(("127.0.0.1", 0))
