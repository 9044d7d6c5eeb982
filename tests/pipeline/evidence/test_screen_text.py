from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from benchmarks.generated import write
from pipeline import Chat, Settings
from pipeline.conversation import Still
from pipeline.evidence import ocr
from tests.support.events import answer
from tests.support.internals import track_of


def slide(*lines, size=(640, 360), top=40):
    image = Image.new("RGB", size, "white")
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((40, top + 60 * number), line, "black", ImageFont.load_default(22))
    return image


@pytest.fixture
def chat(colours):
    with closing(Chat()) as chat:
        yield chat


@pytest.fixture
def slides(tmp_path):
    shown = [slide("Agenda"), slide("Agenda", "Door code K4821"), slide("Agenda", "Door code K4821 or 77")]
    return write(tmp_path / "slides.mp4", [np.asarray(each) for each in shown for _ in range(3)], 1)


def test_each_line_gets_its_times_and_only_changes_are_read(chat, slides, monkeypatch):
    reads, read_lines = [], ocr.read_lines
    monkeypatch.setattr(ocr, "read_lines", lambda image: reads.append(read_lines(image)) or reads[-1])
    track = track_of(chat, "screen_text", chat.history().attach(slides))
    assert track.task.ended.wait(60)
    assert [(p.start, p.end, p.text) for p in track.passages] == [
        (0, 9, "Agenda"),
        (3, 6, "Door code K4821"),
        (6, 9, "Door code K4821 or 77"),
    ]
    assert list(map(len, reads)) == [1, 1, 1]
    restarted = Chat()
    assert track_of(restarted, "screen_text", restarted.history().attach(slides)).passages == track.passages
    assert len(reads) == 3


def test_a_long_screenshot_is_cut_and_no_line_is_lost_or_doubled():
    lines = [f"Line number {number}" for number in range(70)]
    assert [line.text for line in ocr.read_lines(slide(*lines, size=(400, 4300)))] == lines


def test_the_text_is_given_only_to_a_question_that_needs_it(chat, colours, slides):
    answer(chat, "What is this?", [slides])
    answer(chat, "What is the door code?")
    answer(Chat(Settings(model_only=True)), "What is the door code?", [slides], "other")
    assert ["[0:03] Door code K4821" in prompt[-1].text for prompt in colours.prompts] == [False, True, False]
    evidence = chat.history().turns("chat")[-1].evidence[0]
    assert (len(evidence.screen_text), evidence.passages) == (3, ())


def test_a_photo_is_read_and_searched(chat, colours, tmp_path):
    slide("Platform 9", "Mind the gap").save(photo := tmp_path / "sign.png")
    answer(chat, "What does the sign say?", [photo])
    assert colours.prompts[0][-1].text.startswith("What is written in the image:\nPlatform 9\nMind the gap\n")
    (span,) = (span for span in chat.find("gap", [photo])[0].spans if span.sure)
    assert (span.source, span.text) == ("written", "Mind the gap")


def test_a_frame_with_small_text_is_shown_in_tiles(chat, colours, tmp_path):
    page = np.asarray(slide(*["The quick brown fox jumps over the lazy dog"] * 4, size=(1920, 1080)))
    showing, *_ = chat.ask(
        "What is written at 0:01?", [write(tmp_path / "page.mp4", [page] * 3, 1)], chat_id="chat"
    )
    frame = colours.prompts[0][-1].media[-1]
    assert isinstance(frame, Still) and frame.tiles != (1, 1)
    assert (showing.in_context[-1].times, showing.in_context[-1].upload.info.kind) == ((1,), "video")
    answer(chat, "Why?")
    assert colours.prompts[1][0] == colours.prompts[0][0]


def test_lines_keep_their_reading_order_whichever_matches_best(chat, colours, tmp_path):
    lines = ["Visitor notes", "Open all week", "Wear a badge", "Door code K4821"]
    path = write(tmp_path / "notes.mp4", [np.asarray(slide(*lines))] * 2, 1)
    answer(chat, "What is the door code?", [path])
    assert [line.text for line in chat.history().turns("chat")[-1].evidence[0].screen_text] == lines
