from contextlib import closing

import av
import numpy as np
import pytest
from PIL import Image

from benchmarks.generated import RATE, write
from pipeline import Chat, Settings
from pipeline.media import open_media
from tests.support.files import counting_video, frame_number, read_sound, tone, write_tracks, write_video
from tests.support.internals import services_of


def preview(path, form="mp4", **settings):
    chat = Chat(Settings(**settings))
    task = services_of(chat).previews.get(chat.history().attach(path), form)
    assert task.ended.wait(60)
    return task


@pytest.mark.parametrize(("form", "codec"), [("mp4", "h264"), ("webm", "vp9")])
def test_a_preview_has_the_same_frames_at_the_same_times(tmp_path, form, codec):
    path = preview(counting_video(tmp_path / "late.ts", first_pts=6000), form).result
    with av.open(path) as container:
        assert (container.streams.video[0].name, container.streams.video[0].pix_fmt) == (codec, "yuv420p")
    with closing(open_media(path, "preview")) as source:
        assert source.info.duration == pytest.approx(4, abs=0.1)
        assert [frame_number(source.read(time).image) for time in (0, 1.5, 3.9)] == [0, 15, 39]


def test_a_preview_is_small_upright_and_of_even_size(tmp_path):
    images = [Image.new("RGB", (1920, 1000))] * 2
    turned = write_video(
        tmp_path / "turned.mp4", images, prepare=lambda stream: stream.set_display_rotation(90)
    )
    with av.open(preview(turned).result) as container:
        assert (container.streams.video[0].width, container.streams.video[0].height) == (446, 854)


@pytest.mark.parametrize("form", ["mp4", "webm"])
def test_the_audio_stays_in_sync(tmp_path, form):
    time = np.arange(4 * RATE) / RATE
    beep = np.sin(2 * np.pi * 440 * time) * (time > 2) / 2
    path = write(tmp_path / "beep.mkv", [np.zeros((48, 64, 3), np.uint8)] * 20, 5, beep)
    sound = read_sound(preview(path, form).result)
    assert np.argmax(np.abs(sound) > 0.2) / RATE == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("form", ["mp4", "webm"])
def test_sound_alone_gets_a_preview(tmp_path, form):
    path = write_tracks(tmp_path / "memo.aiff", 3, [tone(3, start=1)], has_picture=False, codec="pcm_s16be")
    sound = read_sound(preview(path, form).result)
    assert (np.argmax(np.abs(sound) > 0.2) / RATE, len(sound) / RATE) == pytest.approx((1, 3), abs=0.1)


def test_an_animation_gets_a_preview(tmp_path):
    first, second = (Image.new("RGB", (33, 17), colour) for colour in ("red", "blue"))
    first.save(path := tmp_path / "moving.gif", save_all=True, append_images=[second], duration=[500, 1500])
    with closing(open_media(preview(path).result, "preview")) as source:
        assert source.info.duration == pytest.approx(2, abs=0.1)
        assert source.read(0.5).image.getpixel((9, 9))[2] > 200


def test_a_cache_too_small_for_the_preview_is_reported(tmp_path):
    assert "raise --media-cache-mb" in preview(counting_video(tmp_path / "clip.mp4"), media_cache_mb=0).error
