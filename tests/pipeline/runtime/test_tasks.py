import math
import threading
import time
from contextlib import closing

import pytest

from pipeline import AnswerSettings, Chat, Progress, Text
from pipeline.evidence import helper_models
from pipeline.runtime import tasks as background
from pipeline.runtime.tasks import Task, TaskQueue, foreground
from tests.support.events import wait_until


@pytest.fixture
def start(tmp_path):
    """Yield a function that starts an endless task, which logs its key before and after each work item."""
    tasks = TaskQueue()

    def start(key, pieces):
        def work(task):
            while True:
                pieces.append(key)
                time.sleep(0.002)
                pieces.append(key)
                task.pause()

        return tasks.start(key, Task(tmp_path, Progress("Working"), None), work)

    yield start
    tasks.close()
    wait_until(lambda: not any(thread.name == "frametalk-task" for thread in threading.enumerate()))


def test_tasks_take_turns_and_none_is_started_twice(start, monkeypatch):
    monkeypatch.setattr(background, "TIME_SLICE_SECONDS", 0.01)
    pieces = []
    assert start("a", pieces) is start("a", pieces)
    start("b", pieces)
    wait_until(lambda: "aabb" in "".join(pieces) and "bbaa" in "".join(pieces))
    assert pieces[:-2:2][: len(pieces[1:-2:2])] == pieces[1:-2:2] != []  # no piece began inside another


def test_tasks_pause_during_an_answer(start, chat_with, parrot, monkeypatch):
    monkeypatch.setattr(background, "BLOCKED_SECONDS", math.inf)
    parrot.decoder.seconds_a_step = 0.01
    chat, pieces = chat_with(parrot), []
    start("a", pieces)
    wait_until(lambda: pieces)
    events = chat.ask("ramble", chat_id="chat", settings=AnswerSettings(max_tokens=5000))
    counts = [len(pieces) for _ in zip(range(40), (e for e in events if isinstance(e, Text)), strict=False)]
    events.close()
    assert counts[-1] - counts[0] <= 2
    wait_until(lambda: len(pieces) > counts[-1] + 10)


@pytest.mark.parametrize("is_awaited", [True, False])
def test_a_task_ends_on_a_server_that_is_never_idle(is_awaited, chat_with, parrot, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "BLOCKED_SECONDS", math.inf if is_awaited else 0.05)
    monkeypatch.setattr(background, "BLOCKED_SECONDS_IF_AWAITED", 0.05 if is_awaited else math.inf)
    monkeypatch.setattr(background, "SHARE_SECONDS", 0.02)
    parrot.decoder.seconds_a_step, steps_seen = 0.01, []
    events = chat_with(parrot).ask("ramble", chat_id="chat", settings=AnswerSettings(max_tokens=5000))
    next(event for event in events if isinstance(event, Text))

    def work(task):
        while len(set(steps_seen)) < 5:
            steps_seen.append(len(parrot.decoder.steps))
            task.pause()

    with closing(events), foreground():
        task = TaskQueue().start("a", Task(tmp_path, Progress("Working"), None), work)
        if is_awaited:
            task.wait(threading.Event(), lambda progress: None, 20)
        wait_until(lambda: task.is_complete)
        assert steps_seen[-1] < 4000  # the answer was still going on, and had its turns in between


def test_whisper_waits_to_load_until_the_chat_model_has_loaded(parrot, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    (tmp_path / "model.safetensors").touch()
    order = []
    listener = threading.Thread(target=helper_models.load_helper, args=(str(tmp_path), "whisper"))

    def load_model(*arguments):
        listener.start()
        listener.join(0.5)
        order.append("model")
        return parrot

    monkeypatch.setattr("pipeline.models.loading.load_model", load_model)
    monkeypatch.setattr(helper_models, "_build", lambda *arguments: order.append("whisper"))
    Chat().load()
    listener.join()
    assert order == ["model", "whisper"]
