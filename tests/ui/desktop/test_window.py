"""Tests `frametalk desktop`: its one-time key, the fallback to a browser, and a real window under Xvfb."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import httpx
import numpy as np
import pytest
from PIL import ImageGrab

from pipeline import Chat
from tests.support.api import APP, eventually
from tests.support.files import CAT, SCENES
from tests.support.internals import services_of
from ui.application import WebServer


@contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def desktop(*arguments, **options):
    start = "from ui.cli import main; main()"
    return running(sys.executable, "-c", start, "desktop", *arguments, cwd=APP.parent, **options)


def test_only_the_first_client_with_the_key_gets_access(chat):
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    photo = f"/page/uploads/{chat.history().attach(CAT).id}"
    with WebServer(chat, services_of(chat), listener, key="key"), httpx.Client(base_url=url) as window:
        assert window.get("/?key=key&file=1").headers["location"] == "./?file=1"
        assert window.get(photo).content == CAT.read_bytes()
        assert window.get(photo, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
        paths = ("/", "/?key=key", "/?key=", photo, "/health", "/v1/models", "/review/", "/config")
        assert {httpx.get(url + path).status_code for path in paths} == {403}


def test_without_a_toolkit_it_says_what_to_install_and_opens_the_browser(
    tiny_checkpoint, tmp_path, monkeypatch
):
    (tmp_path / "webview.py").write_text("raise ModuleNotFoundError('webview')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("BROWSER", "echo %s")
    with desktop("--model", tiny_checkpoint, "--backend", "torch", stderr=subprocess.PIPE) as app:
        assert "pip install '.[desktop]'" in app.stderr.readline()
        said, opened = app.stdout.readline().split()[-1], app.stdout.readline().strip()
        assert opened == said
        with httpx.Client(follow_redirects=True, timeout=60) as browser:
            assert "Frametalk" in browser.get(opened).raise_for_status().text
    assert app.returncode == 0


@pytest.fixture
def screen(monkeypatch):
    """Yield an Xvfb display with a window manager, which is needed to focus and close a window."""
    if not (all(map(shutil.which, ["Xvfb", "xdotool", "openbox"])) and find_spec("webview")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Xvfb, xdotool, openbox and pywebview")
    if os.geteuid() == 0:
        monkeypatch.setenv("QTWEBENGINE_DISABLE_SANDBOX", "1")
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    with running("Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24") as server:
        monkeypatch.setenv("DISPLAY", display := f":{server.stdout.readline().strip()}")
        with running("openbox", "--startup", "echo up") as manager:
            manager.stdout.readline()
            yield display


def xdotool(*arguments):
    subprocess.run(["xdotool", *arguments], check=True, timeout=60)


def shows_a_picture(display):
    """Return whether the screen has reddish pixels. The page itself is only grey and indigo."""
    red, _, blue = np.asarray(ImageGrab.grab(xdisplay=display), int).transpose(2, 0, 1)
    return (red > blue + 30).mean() > 0.01


def test_a_window_opens_its_file_answers_and_ends_the_server(screen, real_options):
    history = Chat().history()

    def answers():
        return [
            turn.answer.answer for chat in history.chats() for turn in history.turns(chat.id) if turn.answer
        ]

    with desktop(SCENES, *real_options, "--frames", "3") as app:
        assert "The model is ready.\n" in iter(app.stdout.readline, "")
        eventually(lambda: shows_a_picture(screen), seconds=120)
        xdotool("search", "--onlyvisible", "--name", "^Frametalk$", "windowactivate", "--sync")
        xdotool("type", "What animal is in the last frame?\r")
        eventually(answers, seconds=120)
        assert "cat" in answers()[0].lower()
        xdotool("key", "alt+F4")
        assert app.wait(60) == 0
