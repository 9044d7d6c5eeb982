import av
import pytest

from pipeline import FrametalkError
from pipeline.conversation import MediaInfo, Passage, Upload
from pipeline.evidence.subtitles import pair_subtitles
from pipeline.media import probe
from pipeline.media.subtitles import SUBTITLES, embedded_subtitles, read_subtitles
from tests.support.files import counting_video

FIRST, SECOND = "Où est le café, s'il vous plaît ?", "Il est à côté de l'hôtel, près de la gare."
SRT = f"1\n00:00:01,000 --> 00:00:02,500\n<i>{FIRST}</i>\n\n2\n00:00:03,000 --> 00:00:03,900\n{SECOND}\n"
VTT = (
    f"WEBVTT\n\nNOTE a remark\n\nintro\n00:01.000 --> 00:02.500 line:80%\n<v Ana>{FIRST}\n\n"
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
        VTT.encode(),
        VTT.replace("\n", "\r\n").encode("utf-8-sig"),
    ],
    ids=["srt", "windows", "utf-16", "untidy", "vtt", "vtt on windows"],
)
def test_srt_and_vtt_files_are_read_in_common_encodings_and_layouts(tmp_path, data):
    (path := tmp_path / "captions.txt").write_bytes(data)
    assert (probe(path, path.name), read_subtitles(path, path.name)) == (SUBTITLES, EXPECTED)


def test_an_old_encoding_is_refused_and_not_guessed(tmp_path):
    (path := tmp_path / "old.srt").write_bytes(SRT.encode("cp1252"))
    with pytest.raises(FrametalkError, match="save it as UTF-8"):
        probe(path, path.name)


def test_rolling_captions_give_each_line_once(tmp_path):
    cues = ["one two", "one two\nthree four", "three four", "three four\nfive"]
    text = "".join(f"00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n\n" for n, cue in enumerate(cues))
    (path := tmp_path / "auto.vtt").write_text(f"WEBVTT\n\n{text}")
    assert [passage.text for passage in read_subtitles(path, path.name)] == ["one two", "three four", "five"]


def test_subtitles_embedded_in_a_video_are_read(tmp_path):
    (srt := tmp_path / "own.srt").write_text(SRT, encoding="utf-8")
    plain = counting_video(tmp_path / "plain.mkv")
    with av.open(plain) as video, av.open(srt) as text, av.open(path := tmp_path / "both.mkv", "w") as output:
        streams = {source: output.add_stream_from_template(source.streams[0]) for source in (video, text)}
        for source, stream in streams.items():
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    output.mux(packet)
    assert (embedded_subtitles(path, "both"), embedded_subtitles(plain, "plain")) == (EXPECTED, [])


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
    ],
)
def test_subtitles_find_their_video(messages, expected):
    pairs = pair_subtitles([uploads(*names) for names in messages])
    assert {video: subtitles.name for video, subtitles in pairs.items()} == expected


@pytest.mark.parametrize("names", [["x.srt"], ["a.mp4", "b.mp4", "x.srt"]])
def test_subtitles_without_a_clear_video_are_refused(names):
    with pytest.raises(FrametalkError, match=r"Cannot tell which video x\.srt is for"):
        pair_subtitles([uploads(*names)])
