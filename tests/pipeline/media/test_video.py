import json
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.generated import RATE
from pipeline import FrametalkError
from pipeline.media import open_media, probe
from pipeline.media.sampling import choose_times, default_frame_cap, frame_count
from tests.support.files import (
    counting_video,
    frame_number,
    read_sound,
    tone,
    write_image,
    write_tracks,
    write_video,
)


def sampled(path, count):
    with closing(open_media(path, path.name)) as source:
        times = choose_times(source, 0, source.info.duration, count, None)
        return source.info, list(map(source.read, times))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("plain.mp4", {}),
        ("UPPER видео.MOV", {}),
        ("no header duration.mkv", {"live": "1"}),
        ("starts late.ts", {"first_pts": 6000}),
        ("old.avi", {"codec": "mpeg4"}),
        ("web.webm", {"codec": "libvpx-vp9"}),
    ],
)
def test_each_frame_is_the_one_at_its_time(tmp_path, name, options):
    path = counting_video(tmp_path / name, **options).rename(tmp_path / f"{name}.jpg")
    info, frames = sampled(path, 4)
    assert (info.kind, info.width, info.height, info.duration, info.notices) == ("video", 64, 48, 4.0, ())
    assert [(frame.time, frame_number(frame.image)) for frame in frames] == [
        (0.5, 5),
        (1.5, 15),
        (2.5, 25),
        (3.5, 35),
    ]
    with closing(open_media(path, name)) as source:
        assert [frame_number(source.read(time).image) for time in (3.9, 0.0, 2.1, 2.1, 1.9)] == [
            39,
            0,
            21,
            21,
            19,
        ]


def test_asking_for_more_frames_than_there_are_gives_each_once(tmp_path):
    _, frames = sampled(counting_video(tmp_path / "short.mp4", seconds=0.3), 16)
    assert [frame_number(frame.image) for frame in frames] == [0, 1, 2]


def test_a_video_gets_about_one_frame_per_second_up_to_the_cap():
    assert [frame_count(seconds, 16) for seconds in (0.2, 9.72, 3600)] == [2, 10, 16]
    assert (frame_count(10, 1), frame_count(3600, None)) == (1, default_frame_cap())


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_upright(tmp_path, degrees, mirrored):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 16))
    path = write_video(
        tmp_path / "turned.mp4",
        [stored] * 2,
        prepare=lambda stream: stream.set_display_rotation(degrees, mirrored),
    )
    expected = stored.rotate(degrees, expand=True)
    if mirrored:
        expected = expected.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    info, (frame,) = sampled(path, 1)
    assert (info.width, info.height) == expected.size
    assert np.abs(np.asarray(frame.image, int) - expected).mean() < 3


def test_pixels_are_made_square(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    info, (frame,) = sampled(counting_video(tmp_path / "wide.mp4", prepare=widen), 1)
    assert (info.width, info.height) == frame.image.size == (128, 48)


@pytest.mark.parametrize("into_packet", [0, 3])
def test_a_truncated_download_is_used_with_a_notice(tmp_path, into_packet):
    path = counting_video(tmp_path / "cut.mp4", movflags="faststart")
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux()][20] + into_packet
    path.write_bytes(path.read_bytes()[:cut])
    info, frames = sampled(path, 2)
    assert [frame_number(frame.image) for frame in frames] == [5, 15]
    # Twenty packets remain, and one of them is a later frame that the B-frames refer to.
    assert info.notices == ("cut.mp4 is cut short; only its first 2.1 seconds could be read.",)


@pytest.mark.parametrize(
    ("name", "codec"), [("cut.mkv", "libx264"), ("cut.webm", "libvpx"), ("cut.avi", "mpeg4")]
)
def test_truncation_is_noticed_when_the_containers_index_is_lost_too(tmp_path, name, codec):
    path = counting_video(tmp_path / name, codec=codec)
    with av.open(path) as container:
        cut = [packet.pos for packet in container.demux()][25]
    path.write_bytes(path.read_bytes()[: cut - 8 if name.endswith("avi") else cut])
    info, _ = sampled(path, 2)
    assert 2 <= info.duration < 3 and "is cut short" in info.notices[0]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mov", "libx265"), ("a.mkv", "libsvtav1"), ("a.ivf", "libvpx")]
)
def test_other_codecs(tmp_path, name, codec):
    images = [Image.new("RGB", (128, 96), (200, 40, 40))] * 5
    info, (frame,) = sampled(write_video(tmp_path / name, images, codec=codec), 1)
    assert (info.duration, frame.image.getpixel((9, 9))) == (0.5, pytest.approx((200, 40, 40), abs=6))


def test_hdr10_is_tone_mapped(tmp_path):
    def code(nits):
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375

    # The patches are middle grey, sRGB red at 100 nits in BT.2020 primaries, and two highlights.
    nits = np.array([[36.5] * 3, [62.7, 6.9, 1.6], [400] * 3, [2000] * 3])
    pixels = (code(nits) * 65535).astype(np.uint16)[None].repeat(32, 0).repeat(32, 1)
    with av.open(path := tmp_path / "hdr.mp4", "w") as container:
        stream = container.add_stream("libx265", 10, width=128, height=32, pix_fmt="yuv420p10le")
        stream.codec_context.color_trc, stream.codec_context.color_primaries = 16, 9
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb48le")), *stream.encode()])
    grey, red, bright, brighter = np.asarray(sampled(path, 1)[1][0].image, int)[16, 16::32]
    assert grey == pytest.approx([117] * 3, abs=5)
    assert red[0] == pytest.approx(185, abs=6) and max(red[1:]) < 25
    assert 220 < bright[0] < brighter[0]


def test_a_variable_rate_keeps_each_frames_own_time(tmp_path):
    with av.open(path := tmp_path / "screen.mkv", "w") as container:
        stream = container.add_stream("libx264", 10, width=64, height=48)
        for pts in (0, 1, 2, 50, 90):
            frame = av.VideoFrame.from_image(Image.new("RGB", (64, 48), (pts * 2,) * 3))
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    info, frames = sampled(path, 9)
    assert (info.duration, [frame.time for frame in frames]) == (9.1, [0.2, 5.0])


def test_an_edit_list_hides_what_was_trimmed(tmp_path):
    info, frames = sampled(counting_video(tmp_path / "trimmed.mp4", first_pts=-15), 1)
    assert (info.duration, frame_number(frames[0].image)) == (2.5, 27)


def test_the_size_may_change_part_way(tmp_path):
    small = write_video(tmp_path / "a.ts", [Image.new("RGB", (64, 48))] * 10, first_pts=10)
    large = write_video(tmp_path / "b.ts", [Image.new("RGB", (128, 64))] * 10, first_pts=20)
    (path := tmp_path / "joined.ts").write_bytes(small.read_bytes() + large.read_bytes())
    info, frames = sampled(path, 2)
    assert (info.width, [frame.image.size for frame in frames]) == (64, [(64, 48), (128, 64)])


def test_a_video_past_the_limit_on_length_is_refused(tmp_path):
    path = write_video(tmp_path / "days.mkv", [Image.new("RGB", (64, 48))] * 30, fps=Fraction(1, 3600))
    with pytest.raises(FrametalkError, match="over the limit of 24 hours"):
        probe(path, path.name)


def test_the_frame_at_a_time_is_the_one_on_screen(tmp_path):
    images = [Image.new("RGB", (64, 48), (level,) * 3) for level in (0, 100, 200)]
    images[0].save(gif := tmp_path / "a.gif", save_all=True, append_images=images[1:], duration=1000)
    for number, image in enumerate(images):
        image.save(write_image(tmp_path / "frames" / f"{number}.png"))
    for path in (write_video(tmp_path / "a.mp4", images, fps=1), gif, tmp_path / "frames"):
        with closing(open_media(path, path.name, fps=1)) as source:
            frames = [source.read(time) for time in (0.99, 1, 1.5, 0.01, 2.9)]
        assert [frame.time for frame in frames] == [0, 1, 1, 0, 2]
        assert [round(frame.image.getpixel((9, 9))[0], -2) for frame in frames] == [0, 100, 100, 0, 200]


@pytest.mark.parametrize(
    ("suffix", "codec", "starts"),
    [
        ("ts", "libx264", (0, 0, 0)),
        ("ts", "libx264", (500, 9000, 100)),
        ("vob", "mpeg2video", (0, 0, 0)),
        ("vob", "mpeg2video", (0, 3000, 30)),
    ],
)
def test_joined_recordings_are_read_whole(tmp_path, suffix, codec, starts):
    bits = np.unpackbits(np.arange(150, dtype=np.uint8)[:, None], axis=1)
    images = [Image.fromarray(row[None] * 255).resize((64, 48), Image.Resampling.NEAREST) for row in bits]
    data = b""
    for number, start in enumerate(starts):
        part = images[50 * number :][:50]
        data += write_video(tmp_path / f"part.{suffix}", part, 25, codec, 25 * start).read_bytes()
    (path := tmp_path / "joined").write_bytes(data)
    with closing(open_media(path, "joined")) as source:
        assert (source.info.duration, source.info.notices) == (6, ())
        numbers = [140, 3, 75, 49, 50, 100, 99, 149, 0]
        assert [frame_number(source.read(number / 25).image) for number in numbers] == numbers


def test_joined_recordings_may_number_their_streams_differently(tmp_path):
    parts = [counting_video(tmp_path / f"{pid}.ts", mpegts_start_pid=pid) for pid in ("256", "512")]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    info, frames = sampled(path, 2)
    assert [info.duration / 8, *(frame_number(frame.image) / 20 for frame in frames)] == pytest.approx(
        [1] * 3, 0.06
    )


def test_the_sound_of_joined_recordings_stays_with_their_frames(tmp_path):
    parts = [(tone(2, start=2), 0), (tone(2, start=1), 700), (tone(2, start=1.5), 0)]
    files = [
        write_tracks(tmp_path / f"{n}.ts", 2, [sound], codec="mp2", first_second=start)
        for n, (sound, start) in enumerate(parts)
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(file.read_bytes() for file in files))
    sound = read_sound(path)
    is_loud = [np.abs(sound[int(time * RATE) :][:800]).max() > 0.2 for time in (1, 2.7, 3.3, 3.7, 5.2, 5.8)]
    assert is_loud == [False, False, True, True, False, True]


def test_sound_that_outlasts_the_frames_is_part_of_the_video(tmp_path):
    path = write_tracks(tmp_path / "podcast.mp4", 1, [tone(5)])
    assert (probe(path, "a").duration, len(read_sound(path)) / RATE) == pytest.approx((5, 5), abs=0.15)


def test_light_content_in_a_transparent_video_stays_visible(tmp_path):
    pixels = np.full((48, 64, 4), 255, np.uint8)
    pixels[:, 32:, 3] = 0
    with av.open(path := tmp_path / "title.mov", "w") as container:
        stream = container.add_stream("qtrle", 10, width=64, height=48, pix_fmt="argb")
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(pixels, "rgba")), *stream.encode()])
    image = sampled(path, 1)[1][0].image
    assert (image.getpixel((9, 9)), image.getpixel((50, 9))) == ((255, 255, 255), (0, 0, 0))


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    path = counting_video(tmp_path / "clip.mkv", prepare=lambda stream: stream.metadata.update(title="cafe!"))
    assert b"cafe!" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"cafe!", "café!".encode("latin-1")))
    assert probe(path, path.name).duration == pytest.approx(4)


def test_real_files_give_their_kind_size_and_duration(shared_media):
    for expected in map(json.loads, (shared_media / "expected.jsonl").read_text().splitlines()):
        path = shared_media / expected["file"]
        if expected["kind"] == "refuse":
            with pytest.raises(FrametalkError):
                open_media(path, path.name)
            continue
        info = probe(path, path.name)
        assert (info.kind, info.width, info.height) == tuple(
            expected[key] for key in ("kind", "width", "height")
        ), path
        assert (info.duration or 0) == pytest.approx(expected.get("duration", 0), abs=0.15), path
