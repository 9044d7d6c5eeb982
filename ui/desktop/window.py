"""Opens the desktop window, or the browser if no window can be opened.

The window runs in a separate process (`window_process.py`) for two reasons. Qt aborts the process if a
display or a library is missing. And every GUI toolkit needs the main thread, which is where the model loads
so that closing the window can interrupt the load.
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
    """The desktop window. Once it shows the page, closing it interrupts the main thread as SIGTERM would."""

    def __init__(self, folder: Path) -> None:
        self._log = folder / "log.txt"
        self._interrupts_on_close = True  # false once the app is shutting down anyway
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

    def show(self, url: str, warn: Callable[[str], None]) -> None:
        assert self._process.stdout
        self._is_open = "open\n" in self._process.stdout
        if self._is_open:
            # The URL holds the key. It goes through a pipe, because other users can read a command line.
            self._send(url=url)
            threading.Thread(target=self._interrupt_when_closed, daemon=True).start()
        else:
            linux_advice = LINUX_ADVICE if sys.platform == "linux" else ""
            warn(f"{ADVICE.format(log=self._log)}{linux_advice}.")
            print(f"Frametalk is at {url}", flush=True)
            # `webbrowser.open` may never return.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    def show_error(self, message: str) -> None:
        """Show the error until the window is closed, because an app started from a menu has no terminal."""
        self._interrupts_on_close = False
        if self._is_open:
            self._send(error=message)
            with suppress(KeyboardInterrupt):
                self._process.wait()

    def close(self) -> None:
        self._interrupts_on_close = False
        try:
            self._process.communicate(timeout=5)  # The window closes when its standard input ends.
        except subprocess.TimeoutExpired:
            self._process.kill()

    def _send(self, **message: str) -> None:
        with suppress(OSError):  # The window has just been closed.
            print(json.dumps(message), file=self._process.stdin, flush=True)

    def _interrupt_when_closed(self) -> None:
        self._process.wait()
        if self._interrupts_on_close:
            _thread.interrupt_main(signal.SIGTERM)
