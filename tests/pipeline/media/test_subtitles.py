import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import FrametalkError
from pipeline.conversation import MediaInfo, Passage, Upload
from pipeline.evidence.subtitles import pair_subtitles, unused_subtitles_notices
from pipeline.media import probe
from pipeline.media.cues import Line, tagged_lines
from pipeline.media.dialogue import on_video_clock
from pipeline.media.subtitles import SUBTITLES, embedded_subtitles, read_subtitles
from tests.support.files import tone, write_srt, write_tracks

FIRST, SECOND = "Où est le café, s'il vous plaît ?", "Il est à côté de l'hôtel, près de la gare."
SRT = f"1\n00:00:01,000 --> 00:00:02,500\n<i>{FIRST}</i>\n\n2\n00:00:03,000 --> 00:00:03,900\n{SECOND}\n"
VTT = (
    f"WEBVTT\n\nNOTE a remark\n\nintro\n00:01.000 --> 00:02.500 line:80%\n<c.yellow>{FIRST}\n\n"
    f"NOTE another\n\nreply\n00:03.000 --> 00:03.900\n{SECOND}\n"
)
EXPECTED = [Passage(1, 2.5, FIRST), Passage(3, 3.9, SECOND)]


@pytest.mark.parametrize(
    "data",
    [
        SRT.encode(),
        SRT.replace("\n", "\r\n").encode("utf-8-sig"),
        SRT.encode("utf-16"),
        ("\n\n" + SRT.replace(",000", ".000").replace(" de la", "\nde la").rstrip()).encode(),
        SRT.encode("cp1252"),
        SRT.encode("utf-16-le"),
        SRT.replace("\n", "\r\r\n").encode(),
        SRT.replace("\n\n", "\n").encode(),
        ("Scene 4\n\n" + SRT.replace("02,500", "02,5").replace("00:00:03,000", "0:03")).encode(),
        f"0:00:01.000,0:00:02.500\n{FIRST}\n\n0:00:03.000,0:00:03.900\n{SECOND}\n".encode(),
        VTT.replace("NOTE another", "a stray\nline").encode(),
        VTT.encode(),
        VTT.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_srt_vtt_and_sbv_files_are_read_in_common_encodings_and_layouts(tmp_path, data):
    (path := tmp_path / "captions.txt").write_bytes(data)
    assert (probe(path, path.name), read_subtitles(path, path.name)) == (SUBTITLES, EXPECTED)


def texts(path):
    return [passage.text for passage in read_subtitles(path, path.name)]


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("cp1252", "It\u2019s the café on the corner."),
        ("cp1251", "Магазин открывается в девять часов утра."),
        ("shift_jis", "お店は朝の九時に開きます。"),
        ("gbk", "这家商店每天早上九点开门。"),
    ],
)
def test_an_old_encoding_is_read(tmp_path, encoding, line):
    path = write_srt(tmp_path / "old.srt", line)
    path.write_bytes(path.read_text(encoding="utf-8").encode(encoding))
    assert texts(path) == [line]


def test_speakers_stay_with_their_lines(tmp_path):
    cues = ["<v Mira Holt>I will send\nthe budget.</v>", "<v.loud Owen>Yes.</v>\n<v A &amp; B>No.", "Nobody."]
    text = "".join(f"id-{n}\n00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n\n" for n, cue in enumerate(cues))
    (path := tmp_path / "meeting.vtt").write_text(f"WEBVTT\n\n{text}")
    assert texts(path) == ["Mira Holt: I will send the budget.", "Owen: Yes.", "A & B: No.", "Nobody."]


ASS = """[Script Info]
ScriptType: v4.00+

[Events]
Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text
Dialogue: 0,0:00:01.00,0:00:03.00,Default,,0,0,0,,{\\an7\\p1}m 0 0 l 120 0 120 40{\\p0}
Dialogue: 0,0:00:01.00,0:00:03.00,Sign-Shop,,0,0,0,,BAKERY
Comment: 0,0:00:01.00,0:00:03.00,Default,,0,0,0,,Check this.
Dialogue: 0,0:00:02.00,0:00:03.00,Default,Ana,0,0,0,,{\\p2}m 1 1{\\p0}Well, we\\hopen\\Nat {\\i1}nine{a note}.
Dialogue: 1,0:00:02.00,0:00:03.00,Default,Ana,0,0,0,,{\\blur3}Well, we open\\Nat nine.
Dialogue: 0,0:00:03.00,0:00:04.00,Default,,0,0,0,,Type {{7*7}} [twice].
"""


def test_drawings_signs_and_comments_are_not_speech(tmp_path):
    (path := tmp_path / "styled.ass").write_text(ASS)
    expected = ["Ana: Well, we open at nine.", "Type {{7*7}} [twice]."]
    video = write_tracks(tmp_path / "both.mkv", 4, subtitles=[(path, "")])
    assert texts(path) == [passage.text for passage in embedded_subtitles(video, "both")[1]] == expected


@pytest.mark.parametrize(
    "line", ["{{7*7}}", "{name} pays", "[Music]", "a <b and c> d", "<script>x</script>", "R&D&notes", "4417"]
)
def test_brackets_and_braces_stay_text(tmp_path, line):
    (sbv := tmp_path / "a.sbv").write_text(
        f"0:00:01.000,0:00:02.000\n{line}\n\n0:00:03.000,0:00:04.000\nEnd."
    )
    srt = write_srt(tmp_path / "a.srt", rf"{{\an8}}<font color='red'>{line}</font>", "End.")
    embedded = embedded_subtitles(write_tracks(tmp_path / "a.mkv", 2, subtitles=[(srt, "")]), "a")[1]
    assert texts(sbv) == texts(srt) == [passage.text for passage in embedded] == [line, "End."]


@given(st.text("ab {}[]()*7=;", min_size=1).filter(str.strip))
def test_text_without_markup_is_unchanged(text):
    assert tagged_lines(text) == (Line("", " ".join(text.split())),)


def test_a_line_that_is_said_again_is_kept(tmp_path):
    lines = ["No!", "No!", "No!", "No!\nI said no.", "Why\nnot?"]
    assert texts(write_srt(tmp_path / "a.srt", *lines)) == [line.replace("\n", " ") for line in lines]


@pytest.mark.parametrize(
    ("start", "duration", "expected", "notice"),
    [
        (3600.5, 12, [0.5, 5.5, 10.5], "starts at 1:00:00"),
        (36000.5, 12, [0.5, 5.5, 10.5], "starts at 10:00:00"),
        (3600.5, 3605, [0.5, 5.5, 10.5], "starts at 1:00:00"),
        (3600.5, 7200, [3600.5, 3605.5, 3610.5], ""),
        (0.5, 8, [0.5, 5.5], "1 of 3 lines, whose times lie outside"),
        (900, 12, [], "3 of 3 lines, whose times lie outside"),
    ],
)
def test_a_clock_that_starts_at_a_whole_hour_is_shifted(start, duration, expected, notice):
    passages = [Passage(start + 5 * n, start + 5 * n + 1, "Hello.") for n in range(3)]
    kept, notices = on_video_clock(passages, duration, "a.srt")
    assert [passage.start for passage in kept] == expected
    assert [notice in each for each in notices] == [True] * bool(notice)


def test_rolling_captions_give_each_line_once(tmp_path):
    cues = ["one two", "one two\nthree four", "three four", "three four\nfive"]
    text = "".join(f"00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n\n" for n, cue in enumerate(cues))
    (path := tmp_path / "auto.vtt").write_text(f"WEBVTT\n\n{text}")
    assert [passage.text for passage in read_subtitles(path, path.name)] == ["one two", "three four", "five"]


DIALOGUE = ("We meet on Tuesday morning.", "Bring bread.", "I will.")
READINGS = tuple(f"F/2.8, ISO 100, GPS ({n - 1}.5, 50.0), H {n}.1m" for n in range(3))


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        ([], ()),
        ([(DIALOGUE, "")], DIALOGUE),
        ([(DIALOGUE[:2], "Forced"), (DIALOGUE, "Full")], DIALOGUE),
        ([(DIALOGUE[:2], "Signs & Songs")], ()),
        ([(DIALOGUE, "Dialogue + Songs")], DIALOGUE),
        ([(DIALOGUE[:1], ""), (DIALOGUE, "")], DIALOGUE),
        ([(DIALOGUE[:2], "English"), (DIALOGUE, "SDH")], DIALOGUE[:2]),
        ([(("BAKERY", "NO ENTRY"), "")], ()),
        ([(READINGS, "")], ()),
        ([(("54 km/h", "55 km/h", "57 km/h"), "")], ()),
        ([(("Step 1.", "Step 2.", "Step 3."), "")], ("Step 1.", "Step 2.", "Step 3.")),
        ([(READINGS, ""), (DIALOGUE[:1], "")], DIALOGUE[:1]),
    ],
)
def test_only_the_track_with_the_dialogue_is_read(tmp_path, tracks, expected):
    files = [(write_srt(tmp_path / f"{n}.srt", *lines), title) for n, (lines, title) in enumerate(tracks)]
    _, passages = embedded_subtitles(write_tracks(tmp_path / "a.mkv", 3, [tone(3)], files), "a")
    assert tuple(passage.text for passage in passages) == expected
    assert [passage.start for passage in passages] == pytest.approx(range(len(expected)), abs=0.1)


def uploads(*names):
    video = MediaInfo("video", 1, 1, 1, "")
    return [Upload(name, name, name, video if name.endswith("mp4") else SUBTITLES) for name in names]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([["x.srt", "a.mp4"]], {"a.mp4": "x.srt"}),
        ([["a.mp4", "b.mp4", "B.en.vtt", "a.srt"]], {"a.mp4": "a.srt", "b.mp4": "B.en.vtt"}),
        ([["a.mp4"], ["b.mp4"], [], ["x.srt"]], {"b.mp4": "x.srt"}),
        ([["a.mp4"], ["b.mp4", "a.srt"]], {"a.mp4": "a.srt"}),
        ([["a.mp4", "a.srt", "x.srt"], ["y.srt"]], {"a.mp4": "a.srt"}),
        ([["a.mp4", "a.en.srt", "a.forced.srt"]], {"a.mp4": "a.en.srt"}),
        ([["a.mp4", "a.srt"], ["A.vtt"]], {"a.mp4": "A.vtt"}),
        ([["a.mp4", "a.2.mp4", "a.2.srt"]], {"a.2.mp4": "a.2.srt"}),
        ([["1/a.mp4", "1/a.srt", "2/a.mp4", "2/a.srt"]], {"1/a.mp4": "1/a.srt", "2/a.mp4": "2/a.srt"}),
    ],
)
def test_subtitles_find_their_video(messages, expected):
    pairs = pair_subtitles([uploads(*names) for names in messages])
    assert {video: subtitles.name for video, subtitles in pairs.items()} == expected


@pytest.mark.parametrize("names", [["x.srt"], ["a.mp4", "b.mp4", "x.srt"]])
def test_subtitles_without_a_clear_video_are_refused(names):
    with pytest.raises(FrametalkError, match=r"Cannot tell which video x\.srt is for"):
        pair_subtitles([uploads(*names)])


def test_a_subtitle_file_that_is_not_used_is_named():
    (notice,) = unused_subtitles_notices([uploads("a.mp4", "a.srt"), uploads("x.srt")])
    assert notice.startswith("x.srt is not used, because a.mp4 has a.srt.")
