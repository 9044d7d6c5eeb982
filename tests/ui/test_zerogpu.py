"""Tests a Space on ZeroGPU, with real weights, the real `spaces` package and a mock of the hub's API."""

import json
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import openai
import psutil
import pytest

from pipeline import Chat, FrametalkError, Settings
from tests.support.api import (
    ask,
    client_of,
    encoded,
    eventually,
    metric,
    part,
    running_app,
    serving,
    text_of,
    user,
)
from tests.support.checkpoints import REAL_MODEL
from tests.support.files import CAT

SCRIPT = Path(__file__).parents[1] / "support" / "zerogpu.py"
TOKEN = "e30.e30.visitor"  # a JWT's shape


class Hub:
    """A mock of the device API that `spaces` calls."""

    def __init__(self):
        self.calls = []
        self.keeps_forks = self.is_spent = False

    def of(self, path):
        return [query for called, query in self.calls if called == path]

    def __call__(self, request):
        url = urlsplit(request.path)
        self.calls.append((url.path, dict(parse_qsl(url.query))))
        reply = {"idle": self.keeps_forks, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": "allowed"}
        status, reply = (429, {"left": 3, "wait": 600}) if self.is_spent else (200, reply)
        request.reply(status, json.dumps(reply).encode(), Content_Type="application/json")


@pytest.fixture
def space(monkeypatch, tmp_path):
    hub = Hub()
    (cgroup := tmp_path / "cgroup").write_text("0::/space\n")
    with serving(hub) as address:
        monkeypatch.setenv("SPACE_ID", "someone/frametalk")
        monkeypatch.setenv("SYSTEM", "spaces")
        monkeypatch.setenv("SPACES_ZERO_GPU", "true")
        monkeypatch.setenv("SPACES_ZERO_DEVICE_API_URL", f"http://{address}")
        monkeypatch.setenv("ZEROGPU_PROC_SELF_CGROUP_PATH", str(cgroup))
        options = ("--host", "127.0.0.1", "--model", REAL_MODEL, "--api-key", "key")
        with running_app(*options, script=SCRIPT) as (app, url):
            yield hub, app, url


@pytest.mark.slow
def test_answers_come_from_forks_and_embeddings_outlive_them(space):
    hub, app, url = space
    assert hub.calls == [("/startup-report", {})]
    client = client_of(url, "key").with_options(default_headers={"X-IP-Token": TOKEN})
    question = user("What animal is this?", part(f"data:image/jpeg;base64,{encoded(CAT)}", "image_url"))

    first = text_of(ask(client, question, max_tokens=12))
    assert "cat" in first.lower()
    assert text_of(ask(client, question, max_tokens=12)) == first
    assert metric(url, "frames_encoded_total", "key") == 1
    forks = [int(query["pid"]) for query in hub.of("/allow")]
    assert len({app.pid, *forks}) == 3
    assert [query["token"] for query in hub.of("/schedule")] == [TOKEN, TOKEN]
    # A fork that held a visitor's connection would keep it from ever closing.
    port = int(url.rpartition(":")[2])
    assert [c for c in psutil.Process(forks[-1]).net_connections() if c.laddr.port == port] == []

    hub.keeps_forks = True
    with ask(client, user("Count from 1 to 900."), max_tokens=4000, stream=True) as stream:
        assert any(chunk.choices[0].delta.content for chunk in stream)
    eventually(lambda: len(hub.of("/release")) == 3, seconds=10)
    again = ask(client, question, max_tokens=12)
    assert text_of(again) == first
    assert again.usage.prompt_tokens_details.cached_tokens > 0
    assert len(hub.of("/allow")) == 2

    hub.is_spent = True
    with pytest.raises(openai.APIStatusError, match=r"exceeded your ZeroGPU quota.*Try again in 0:10:00"):
        ask(client, question)


def test_the_zerogpu_back_end_is_refused_outside_a_space():
    with pytest.raises(FrametalkError, match="runs only on a Hugging Face Space"):
        Chat(Settings(backend="zerogpu")).load()
