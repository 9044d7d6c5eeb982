"""Tests transcription with the real VAD model and the real Whisper, mostly on generated audio."""

import os
import re
import shutil

import numpy as np
import pytest
import torch

from benchmarks.generated import RATE, speak, write
from pipeline import Chat, Settings
from pipeline.evidence import whisper
from tests.support.internals import track_of

FIRST, SECOND = "The password for the safe is purple elephant.", "The meeting starts on Tuesday morning."


@pytest.fixture(autouse=True)
def needs_a_voice():
    if not shutil.which("espeak-ng"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs espeak-ng on the PATH")


def video(path, seconds, *parts):
    sound = np.zeros(seconds * RATE, np.float32)
    for start, samples in parts:
        sound[int(start * RATE) :][: len(samples)] += samples
    return write(path, [np.zeros((48, 64, 3), np.uint8)] * seconds, 1, sound)


def transcribed(path, **settings):
    chat = Chat(Settings(**settings))
    task = track_of(chat, "speech", chat.history().attach(path)).task
    assert task.ended.wait(120)
    return task


def test_speech_is_timed_across_a_window_boundary_and_is_transcribed_once(tmp_path, monkeypatch):
    threads = torch.get_num_threads()
    path = video(tmp_path / "talk.mp4", 70, (2, speak(FIRST)), (28.8, speak(SECOND)))
    passages = transcribed(path).result.passages
    assert len(passages) == 2
    assert "purple elephant" in passages[0].text and re.search("meeting.*Tuesday morning", passages[1].text)
    assert [passage.start for passage in passages] == pytest.approx([2, 28.8], abs=0.5)
    assert torch.get_num_threads() == threads

    monkeypatch.setattr(whisper, "speech_windows", None)
    assert transcribed(path).result.passages == passages


def test_another_language_is_not_translated(tmp_path):
    path = video(tmp_path / "es.mp4", 6, (1, speak("La reunión empieza el martes por la mañana.", "es")))
    assert "La reunión empieza" in " ".join(passage.text for passage in transcribed(path).result.passages)


def test_silence_music_and_drums_give_no_words_and_need_no_whisper(tmp_path):
    time, random = np.arange(10 * RATE) / RATE, np.random.default_rng(0)
    notes = 220 * 2 ** (random.choice([0, 3, 5, 7, 10], 40)[(time * 4).astype(int)] / 12)
    music = sum(np.sin(2 * np.pi * notes * k * time) / k for k in (1, 2, 3)) * np.exp(-6 * (time % 0.25)) / 4
    drums = (random.normal(0, 0.2, len(time)) + np.sin(2 * np.pi * 70 * time) / 2) * np.exp(
        -25 * (time % 0.3)
    )
    task = transcribed(video(tmp_path / "band.mp4", 30, (5, music), (15, drums)), speech_model=str(tmp_path))
    assert (list(task.result.passages), task.error, task.result.silence) == ([], "", "no speech")


def test_an_interrupted_transcript_resumes_where_it_was(tmp_path, monkeypatch):
    path = video(tmp_path / "talk.mp4", 70, (2, speak("One moment please.")), (50, speak(SECOND)))
    heard = []

    def transcribe(processor, model, time, samples, spans):
        heard.append(round(time + spans[0][0] / RATE))
        return [1 / 0] if len(heard) == 2 else []

    monkeypatch.setattr(whisper, "transcribe", transcribe)
    assert [transcribed(path).error for _ in range(2)] == ["division by zero.", ""]
    assert heard == [2, 50, 50]
    assert transcribed(path).result.silence == "unclear"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Look, look! " * 4, True),
        ("あい" * 9, True),
        (f"{FIRST} " * 5, True),
        ("No, no, no. 1000000!", False),
    ],
)
def test_repetition_loops_are_recognised(text, expected):
    assert whisper.is_looping(text) == expected


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("webcam_drawing", "drawing of the car"),
        ("car-detection", ""),
        ("friday_dialogue", ""),
        ("sample_demo_1", ""),
    ],
)
def test_real_videos(shared_media, file, expected):
    text = " ".join(
        passage.text for passage in transcribed(shared_media / "content" / f"{file}.mp4").result.passages
    )
    assert expected in text and bool(text) == bool(expected)
