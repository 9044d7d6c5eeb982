"""Tests that a request's body is freed when the request ends, without help from the garbage collector."""

import base64
import gc
import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from tests.support.api import ask, client_of, eventually, metric, part, text_of, user
from tests.support.files import CAT

BODY_BYTES = 4 * 10**6


@pytest.fixture
def traced():
    """Yield a function that counts the bytes in large blocks that were allocated since the test began."""
    gc.disable()
    tracemalloc.start()
    yield lambda: sum(t.size for t in tracemalloc.take_snapshot().traces if t.size > BODY_BYTES // 2)
    tracemalloc.stop()
    gc.enable()


def body(question, data, **options):
    return json.dumps(
        {"messages": [user(question, part(base64.b64encode(data).decode()))], **options}
    ).encode()


def request(url, content):
    headers = {"Content-Type": "application/json"}
    return {"url": f"{url}/v1/chat/completions", "content": content, "headers": headers, "timeout": 60}


@pytest.fixture(scope="module")
def bodies():
    photo = CAT.read_bytes().ljust(BODY_BYTES, b"\0")
    return {
        "an answer": (body("say hi", photo), 200),
        "a stream": (body("say hi", photo, stream=True), 200),
        "a hang-up": (body("ramble", photo, stream=True, max_tokens=5000), 200),
        "a model failure": (body("crash", photo), 502),
        "a model failure in a stream": (body("crash", photo, stream=True), 200),
        "an unreadable file": (body("say hi", bytes(BODY_BYTES)), 400),
        "a bad field": (body("say hi", photo, temperature=-1), 400),
    }


def test_no_way_of_ending_a_request_keeps_its_body(url, bodies, traced):
    kept = {}
    for name, (content, status) in bodies.items():
        before = traced()
        with httpx.stream("POST", **request(url, content)) as response:
            assert response.status_code == status, name
            if name != "a hang-up":
                response.read()
        eventually(lambda: metric(url, "queue_running") == 0)
        with suppress(AssertionError):
            eventually(lambda before=before: traced() <= before, 10)
        kept[name] = traced() - before
    assert {name: size for name, size in kept.items() if size > 0} == {}


def test_one_visitors_large_bodies_are_read_in_turn_and_a_small_one_does_not_wait(serve, chat, bodies):
    url, (content, _) = serve(chat, request_mb=6), bodies["a hang-up"]
    with ThreadPoolExecutor() as threads, ExitStack() as streams:
        for _ in range(2):
            streams.enter_context(httpx.stream("POST", **request(url, content)))
        third = threads.submit(lambda: httpx.post(**request(url, bodies["an answer"][0])))
        assert text_of(ask(client_of(url), user(f"say {'word ' * 5}"))).startswith("word")
        assert (third.done(), metric(url, "queue_waiting")) == (False, 0)
        streams.close()
        assert third.result().status_code == 200
