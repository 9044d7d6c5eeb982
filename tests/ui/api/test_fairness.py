"""Tests that one client's requests do not hold up another's."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

import pytest

from pipeline.engine.disk_caches import DiskKVStore
from pipeline.evidence import frames, transcripts
from pipeline.runtime import tasks
from pipeline.store.pictures import PictureReader
from tests.support.api import ask, client_of, encoded, eventually, metric, part, text_of, user
from tests.support.files import CAT, SCENES


def test_a_greedy_key_leaves_room_for_another(serve, chat):
    url = serve(chat, api_key=("greedy", "other"))
    greedy = client_of(url, "greedy")
    with ExitStack() as streams:
        for number in range(16):
            streams.enter_context(ask(greedy, user(f"ramble {number}"), stream=True, max_tokens=8000))
        assert text_of(ask(client_of(url, "other"), user("say hi"), timeout=20)) == "hi"
        assert metric(url, "queue_running", "other") == 16


@pytest.mark.parametrize("slow", [(PictureReader, "__call__"), (DiskKVStore, "put")], ids=["photo", "KV"])
def test_answers_go_on_while_a_file_is_read_or_written(slow, url, monkeypatch):
    entered, release, call = threading.Event(), threading.Event(), getattr(*slow)

    def held(*arguments):
        entered.set()
        release.wait(60)
        return call(*arguments)

    monkeypatch.setattr(*slow, held)
    with ThreadPoolExecutor() as threads, ExitStack() as cleanup:
        cleanup.callback(release.set)
        photo = threads.submit(ask, client_of(url), user("say cat", part(encoded(CAT))))
        assert entered.wait(20)
        assert text_of(ask(client_of(url), user("say hi"), timeout=20)) == "hi"
    assert text_of(photo.result()) == "cat"


@pytest.mark.parametrize("work", ["scan", "transcript"])
def test_a_hang_up_ends_the_work_that_it_was_waiting_for(work, url, monkeypatch):
    def endless(*arguments, **keywords):
        while True:
            tasks.pause()
            threading.Event().wait(0.01)

    monkeypatch.setattr(tasks, "ABANDONED_SECONDS", 0.2)
    if work == "scan":
        monkeypatch.setattr(frames, "needs_scan", lambda *arguments: True)
        monkeypatch.setattr(frames, "scan", endless)
    else:
        monkeypatch.setattr(transcripts, "sound_tracks", lambda *arguments: [0])
        monkeypatch.setattr(transcripts.SpeechSource, "_transcribe", endless)
    body = {"messages": [user("Hi", part(encoded(SCENES)))], "speech": work == "transcript"}
    with closing(HTTPConnection(url.removeprefix("http://"))) as client:
        client.request("POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"})
        eventually(lambda: (metric(url, "queue_waiting"), metric(url, "background_tasks")) == (1, 1))
    eventually(lambda: (metric(url, "queue_waiting"), metric(url, "background_tasks")) == (0, 0))
