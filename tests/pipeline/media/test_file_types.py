"""A refusal says what the file is, and whether it is damaged, unsupported or too large."""

import zipfile

import pytest
from PIL import Image

from pipeline import FrametalkError
from pipeline.media import probe
from pipeline.media.source import MAX_BYTES
from tests.support.files import CAT, counting_video, tone, write_srt, write_tracks


def playlist(path):
    counting_video(path.with_name("private.mp4"))
    path.write_text("ffconcat version 1.0\nfile private.mp4\n")


def archive(path, member):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(member, "text")


def unknown_codec(path):
    path.write_bytes(counting_video(path).read_bytes().replace(b"avc1", b"zzzz").replace(b"avcC", b"zzzC"))


def huge(path):
    with counting_video(path).open("ab") as file:
        file.truncate(MAX_BYTES + 10**9)  # a sparse file


def cut_image(path, form):
    Image.open(CAT).save(path, form)
    path.write_bytes(path.read_bytes()[:2000])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.mkdir(), "a folder with no numbered pictures"),
        (lambda path: path.touch(), "the file is empty"),
        (lambda path: path.write_bytes(bytes(5000)), "not a video, an image or sound in any known format"),
        (lambda path: path.write_text("hello"), "a text file, which is not supported"),
        (lambda path: Image.open(CAT).save(path, "PDF"), "a PDF document, which is not supported"),
        (
            lambda path: path.write_text('<?xml version="1.0"?><svg />'),
            "an SVG drawing, which is not supported",
        ),
        (lambda path: path.write_text("<!DOCTYPE html><svg />"), "a web page, which is not supported"),
        (lambda path: archive(path, "a.txt"), "a ZIP archive, which is not supported"),
        (lambda path: archive(path, "word/document.xml"), "an office document, which is not supported"),
        (playlist, "a playlist, which is not supported"),
        (unknown_codec, "an MP4 video in a codec that is not supported"),
        (
            lambda path: path.write_bytes(counting_video(path).read_bytes()[:900]),
            "an MP4 video, but it is damaged",
        ),
        (lambda path: path.write_bytes(CAT.read_bytes()[:300]), "a JPEG image, but it is damaged"),
        (lambda path: cut_image(path, "WEBP"), "a WebP image, but it is damaged"),
        (lambda path: cut_image(path, "BMP"), "a BMP image, but it is damaged"),
        (lambda path: path.write_text("WEBVTT\n\n"), "a subtitle file, but it has no lines"),
        (
            lambda path: write_srt(path, "a " * 5_500_000),
            "a subtitle file of 11 MB, which is over the limit of 10 MB",
        ),
        (huge, "an MP4 video of 17 GB, which is over the limit of 16 GB"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, make, cause):
    make(path := tmp_path / "clip.mp4")
    with pytest.raises(FrametalkError, match=rf"^Cannot read clip\.mp4: .*{cause}"):
        probe(path, path.name)


SOUND_FORMATS = [
    ("mp3", "libmp3lame", "audio/mpeg"),
    ("m4a", "aac", "audio/mp4"),
    ("wav", "pcm_s16le", "audio/wav"),
    ("ogg", "libopus", "audio/ogg"),
    ("flac", "flac", "audio/flac"),
]


@pytest.mark.parametrize(("suffix", "codec", "mime"), SOUND_FORMATS)
def test_sound_alone_is_recognised_by_its_content(tmp_path, suffix, codec, mime):
    path = write_tracks(tmp_path / f"a.{suffix}", 6, [tone(6)], has_picture=False, codec=codec)
    info = probe(path.rename(tmp_path / "upload"), "a")
    assert (info.kind, info.mime, info.notices, info.duration) == (
        "audio",
        mime,
        (),
        pytest.approx(6, abs=0.15),
    )


@pytest.mark.parametrize(("suffix", "codec"), [("wav", "pcm_s16le"), ("flac", "flac"), ("mp3", "libmp3lame")])
def test_truncated_sound_is_used_with_a_notice(tmp_path, suffix, codec):
    path = write_tracks(tmp_path / f"a.{suffix}", 20, [tone(20)], has_picture=False, codec=codec)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    info = probe(path, "a")
    assert 8 < info.duration < 11 and "is cut short" in info.notices[0]
