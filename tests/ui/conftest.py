import os
import shutil
import socket
from contextlib import ExitStack
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import Tab
from tests.support.internals import services_of
from ui.application import WebServer
from ui.server.policy import Policy

expect.set_options(timeout=20_000)


@pytest.fixture
def serve():
    with ExitStack() as servers:

        def serve(chat, *candidates, **policy):
            listener = socket.create_server(("127.0.0.1", 0))
            servers.enter_context(WebServer(chat, services_of(chat), listener, candidates, Policy(**policy)))
            return f"http://127.0.0.1:{listener.getsockname()[1]}"

        yield serve


@pytest.fixture
def chat(chat_with, parrot):
    parrot.decoder.seconds_a_step = 0.03
    return chat_with(parrot)


@pytest.fixture
def url(serve, chat):
    return serve(chat)


@pytest.fixture(scope="session")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on the PATH")
    flags = ["--disable-background-networking", "--use-fake-device-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def profile(browser):
    """Yield a factory for fresh browser profiles.

    The test fails if any page raises an error or sends a request to another host.
    """
    contexts, faults = [], []

    def profile(url, **options):
        context = browser.new_context(permissions=["camera", "clipboard-read", "clipboard-write"], **options)
        contexts.append(context)
        context.on("weberror", lambda error: faults.append(error.error))
        own = (urljoin(url, "/"), "blob:", "data:")
        context.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        return context

    yield profile
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def visit(profile):
    return lambda url, **options: Tab(profile(url, **options), url)


@pytest.fixture
def tab(url, visit):
    return visit(url)
