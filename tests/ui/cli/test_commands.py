import io
import json
import socket

import pytest
from PIL import Image

from pipeline import Settings
from tests.support.files import CAT, COFFEE, SCENES, counting_video, frame_number
from ui.cli import main


@pytest.fixture
def frametalk(capsys, monkeypatch, parrot):
    monkeypatch.setattr("pipeline.loading.load_model", lambda *arguments: parrot)

    def frametalk(*arguments, stdin="", status=0):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as exit_:
            main(list(map(str, arguments)))
        assert (exit_.value.code or 0) == status
        return capsys.readouterr()

    return frametalk


def records(output):
    return [json.loads(line) for line in output.out.splitlines()]


def test_ask_prints_a_line_of_json_for_each_turn_and_keeps_no_chat(frametalk):
    first, second = records(
        frametalk("ask", SCENES, CAT, "-q", "Look", "-q", "say ok", "--json", "--frames", 2)
    )
    frames = [(SCENES.name, 1.5), (SCENES.name, 4.5), ("cat.jpg", 0)]
    assert first["frames"] == second["frames"] == [{"file": file, "time": time} for file, time in frames]
    assert (first["frames_encoded"], first["cached_tokens"], first["notices"]) == (3, 0, [])
    assert (second["answer"], second["tokens"], second["frames_encoded"]) == ("ok", 1, 0)
    assert first["prompt_tokens"] < second["cached_tokens"] < second["prompt_tokens"]
    assert min(first["ttft_s"], first["tokens_per_s"]) > 0
    assert not Settings().home.exists()


def test_ask_streams_the_answer_alone_and_without_terminal_codes(frametalk):
    output = frametalk(
        "ask", "-q", "say [red]a\x1b[2Jb", "-q", "ramble", "--max-tokens", 12, "--stop", "on and"
    )
    assert output.out == "[red]a[2Jb\nand \n"


def test_with_no_question_ask_reads_them_from_its_input(frametalk):
    lines = [f"/attach '{CAT}'", "Look", "", f"/attach '{COFFEE}'", "Look", "/new", "Look", "/quit", "Look"]
    output = frametalk("ask", stdin="\ufeff" + "\r\n".join(lines))
    assert [line[:7] for line in output.out.splitlines()] == ["I see 1", "I see 2", "I see 0"]


def test_options_are_environment_variables_too_and_a_flag_wins(frametalk, monkeypatch):
    for name, value in {"QUESTION": "ramble a while", "JSON": "1", "MAX_TOKENS": "3", "FRAMES": "1"}.items():
        monkeypatch.setenv(f"FRAMETALK_{name}", value)
    (record,) = records(frametalk("ask", SCENES, "--frames", 2, "--no-speech"))
    assert (record["tokens"], len(record["frames"])) == (3, 2)


def test_look_writes_the_frames_that_ask_shows(frametalk, tmp_path):
    video = counting_video(tmp_path / "clip.mp4")
    (look,) = records(frametalk("look", video, "--json", "--frames", 2, "--out", tmp_path / "out"))
    (ask,) = records(frametalk("ask", video, "-q", "Look", "--json", "--frames", 2))
    assert [look[key] for key in ("kind", "width", "height", "duration", "notices")] == [
        "video",
        64,
        48,
        4,
        [],
    ]
    assert [frame["time"] for frame in look["frames"]] == [frame["time"] for frame in ask["frames"]] == [1, 3]
    assert [frame_number(Image.open(frame["path"])) for frame in look["frames"]] == [10, 30]


def test_look_at_a_photo_in_words(frametalk, tmp_path):
    assert "cat.jpg: image, 451x300\n" in frametalk("look", CAT, "--out", tmp_path).out


def test_cache_shows_and_clears(frametalk):
    def encoded():
        return records(frametalk("ask", SCENES, "-q", "Look", "--json"))[0]["frames_encoded"]

    assert encoded() == 6
    assert "media    0.1 of 2,000 MB" in frametalk("cache").out
    frametalk("cache", "clear", "weights")
    assert encoded() == 0
    assert "media    0.0 of" in frametalk("cache", "clear").out
    assert encoded() == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", "missing.mp4", "-q", "Hi"], "Cannot read missing.mp4: no such file or directory."),
        (["look", "two\nlines.mp4"], "Cannot read two lines.mp4"),
        (["look", __file__], "not a video or an image"),
        (["look", CAT, "--out", CAT], "Could not save the frames"),
        (["ask", "-q", " "], "The question is empty."),
        (["ask", "--temperature", "nan"], "temperature cannot be nan"),
        (["ask", "--frames", "0"], "frames cannot be 0"),
        (["ask", "--quantize", "int3"], "'int3' is not one of"),
        (["ask", "--colour"], "No such option"),
        (["serve", "--home", CAT, "--port", "0"], "Could not save chats in"),
    ],
)
def test_bad_input_is_one_line_and_status_2(frametalk, arguments, message):
    output = frametalk(*arguments, status=2)
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert message in output.err


def test_a_busy_port_is_one_line(frametalk):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        output = frametalk("serve", "--port", port, status=2)
    assert output.err == f"Port {port} is already in use; choose another with --port.\n"
