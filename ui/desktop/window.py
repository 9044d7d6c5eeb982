"""The desktop's window, or failing that the browser.

The window is a process of its own (`window.py`). Qt aborts where it lacks a screen or a library, and every
toolkit wants the main thread, on which the model loads so that closing the window can interrupt it.
"""

import _thread
import json
import signal
import subprocess
import sys
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from assets import ASSETS
from pipeline.errors import writing

ADVICE = (
    "No window could be opened ({log} has the cause), so Frametalk opens in the browser; Ctrl-C ends it. "
    "For a window, run pip install '.[desktop]' in Frametalk's folder"
)
LINUX_ADVICE = ", and install the system's libraries that docs/desktop.md lists"


class Window:
    """Once it shows the page, closing it interrupts the main thread as SIGTERM would."""

    def __init__(self, folder: Path) -> None:
        self._log = folder / "log.txt"
        self._is_needed = True  # until we are ending anyway
        self._is_open = False
        command = [
            sys.executable,
            "-P",
            str(Path(__file__).with_name("window_process.py")),
            str(ASSETS),
            str(folder),
        ]
        with writing("the window's files"):
            folder.mkdir(mode=0o700, exist_ok=True)
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
                )

    def show(self, url: str, say: Callable[[str], None]) -> None:
        assert self._process.stdout
        self._is_open = "open\n" in self._process.stdout
        if self._is_open:
            self._tell(url=url)  # by a pipe, which unlike a command line no other user can read
            threading.Thread(target=self._interrupt_when_closed, daemon=True).start()
        else:
            say(f"{ADVICE.format(log=self._log)}{LINUX_ADVICE * (sys.platform == 'linux')}.")
            print(f"Frametalk is at {url}", flush=True)
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()  # it may not return

    def show_error(self, message: str) -> None:
        """Until the window is closed: whoever started it from a menu has no terminal."""
        self._is_needed = False
        if self._is_open:
            self._tell(error=message)
            with suppress(KeyboardInterrupt):
                self._process.wait()

    def close(self) -> None:
        self._is_needed = False
        try:
            self._process.communicate(timeout=5)  # the end of its input closes it
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _tell(self, **message: str) -> None:
        with suppress(OSError):  # it has just been closed
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def _interrupt_when_closed(self) -> None:
        self._process.wait()
        if self._is_needed:
            _thread.interrupt_main(signal.SIGTERM)
