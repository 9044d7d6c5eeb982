"""The chat, the API and reviews share one path for a turn, one task queue and one model pool."""

import threading

import numpy as np
import pytest

from benchmarks.generated import RATE, write
from pipeline import AnswerSettings, Chat, Settings
from pipeline.completion import ClientMessage, Completions
from pipeline.conversation import Passage
from pipeline.evidence.transcripts import Speech, SpeechSource
from pipeline.owner import LOCAL_OWNER
from pipeline.review.live import LiveComparisons
from pipeline.review.service import ReviewService
from pipeline.services import Services
from tests.support.events import answer, wait_until
from tests.support.files import SCENES
from tests.support.reviews import candidate, run, write_suite


@pytest.fixture
def talk(tmp_path):
    return write(tmp_path / "talk.mp4", [np.zeros((48, 64, 3), np.uint8)] * 3, 1, np.zeros(3 * RATE))


@pytest.fixture
def transcriptions(monkeypatch):
    """Yield (the speech model of each transcription that began, an event that lets them finish)."""
    begun, release = [], threading.Event()

    def listen(source, task, video, start):
        begun.append(source._settings.speech_model)
        while not release.wait(0.01):
            task.pause()
        task.result = Speech([Passage(0, 1, "Hello.")])

    monkeypatch.setattr(SpeechSource, "_transcribe", listen)
    yield begun, release
    release.set()


def test_the_chat_the_api_and_a_review_give_the_same_answer_notices_and_settings(scripted_loader, tmp_path):
    suite, question = write_suite(tmp_path / "suite", [("clip.mp4", "ramble at 1:23")]), "ramble at 1:23"
    _, review = run(suite, entered := candidate("parrot", frames=2, max_tokens=4))
    (reviewed,) = (result.turn for result in review.results().values())

    chat = Chat(entered.settings)
    list(chat.ask(question, [suite.with_name("clip.mp4")], chat_id="chat", settings=entered.answering))
    (saved,) = chat.history().turns("chat")
    messages = [ClientMessage("user", question, saved.uploads)]
    *_, completed = Completions(chat).complete(LOCAL_OWNER, messages, entered.answering, threading.Event())

    assert saved.settings == reviewed.settings | {"model_only": False}  # a review judges the model alone
    assert (saved.settings["frames"], saved.settings["max_tokens"]) == (2, 4)
    assert saved.answer.answer == reviewed.answer.answer == completed.answer == "and on and on"
    assert saved.answer.notices == reviewed.answer.notices == completed.notices
    assert ["no 1:23" in completed.notices[0], "cut off" in completed.notices[1]] == [True, True]


def test_two_levels_of_detail_share_one_loaded_model(scripted_loader, tmp_path):
    levels = [candidate(detail, model="parrot", detail=detail) for detail in ("fast", "exact")]
    _, review = run(write_suite(tmp_path / "suite", [("clip.mp4", "Look")]), *levels)
    turns = [result.turn for result in review.results().values()]
    assert {turn.settings["detail"]: turn.media[0].edge for turn in turns} == {"fast": 320, "exact": 0}
    assert scripted_loader.loads == ["parrot"]


def test_an_earlier_turn_keeps_its_detail_whatever_the_setting_is_now(chat_with, parrot):
    first = answer(chat_with(parrot, detail="fast"), "Look", [SCENES])
    follow_up = answer(chat_with(parrot, detail="exact"), "Again")
    assert (follow_up.answer, follow_up.frames_encoded) == (first.answer, 0)


@pytest.mark.parametrize(
    ("other", "expected_models", "heard"),
    [
        ({"frames": 2}, ["openai/whisper-base"], [True, True]),
        ({"speech_model": "other"}, ["openai/whisper-base", "other"], [True, True]),
        ({"no_speech": True}, ["openai/whisper-base"], [True, False]),
    ],
)
def test_a_comparison_transcribes_once_for_each_speech_model(
    scripted_loader, talk, transcriptions, other, expected_models, heard
):
    begun, release = transcriptions
    services = Services(Settings(), model_budget=10**9)
    live = LiveComparisons(
        ReviewService(services, [candidate("a"), candidate("b", **other)]), services.uploads
    )
    upload = services.uploads.add(LOCAL_OWNER, talk.name, [talk.read_bytes()])
    turn_id = live.start(LOCAL_OWNER, ["a", "b"], False, upload.id, "Well?")
    wait_until(lambda: len(scripted_loader.loads) == 2 and len(begun) == len(expected_models))
    release.set()
    wait_until(lambda: live.stage(LOCAL_OWNER) is None)
    (compared,) = live.turns(LOCAL_OWNER, turn_id)
    assert [bool(side.result.turn.evidence) for side in compared.sides] == heard
    assert sorted(begun) == expected_models


def test_subtitles_do_not_cancel_a_transcript_that_another_question_waits_for(
    chat_with, parrot, talk, transcriptions
):
    chat, (_, release) = chat_with(parrot), transcriptions
    (subtitles := talk.with_suffix(".srt")).write_text("1\n00:00:00,000 --> 00:00:01,000\nWritten.\n")

    def meanwhile(progress):
        if not release.is_set():
            answer(chat, "Well?", [talk, subtitles], "other")
            release.set()

    brief = AnswerSettings(max_tokens=1)
    showing, *_ = chat.ask(
        "Well?", [talk], chat_id="chat", settings=brief, wait_for=["speech"], on_progress=meanwhile
    )
    assert showing.evidence[0].passages == (Passage(0, 1, "Hello."),)
