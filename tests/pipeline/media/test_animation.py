from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageFile

from pipeline import Chat
from pipeline.media import animation
from tests.support.events import answer
from tests.support.internals import catalog_of


def write_animation(path, count):
    noise = np.random.default_rng(count).integers(0, 256, (count, 24, 32), np.uint8)
    first, *rest = (Image.fromarray(frame).convert("RGB") for frame in noise)
    first.save(path, save_all=True, append_images=rest, duration=200)
    return path


@pytest.fixture
def decoded(monkeypatch):
    """Return a list that gets the index of each frame that Pillow decodes."""
    indices, load = [], ImageFile.ImageFile.load

    def counting_load(image):
        indices.extend([image.tell()] if image.tile else [])
        return load(image)

    monkeypatch.setattr(ImageFile.ImageFile, "load", counting_load)
    return indices


@pytest.mark.parametrize(
    ("suffix", "is_cut"),
    [("gif", False), ("png", False), ("webp", False), ("avif", False), ("gif", True), ("png", True)],
)
def test_opening_a_stored_animation_decodes_no_frame(tmp_path, decoded, suffix, is_cut):
    path = write_animation(tmp_path / f"moving.{suffix}", 10)
    if is_cut:
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 55 // 100])
    with closing(Chat()) as chat:
        upload = chat.history().attach(path)
        assert (upload.info.duration, len(upload.info.notices)) == ((1, 1) if is_cut else (2, 0))
        for _ in range(2):
            decoded.clear()
            with closing(catalog_of(chat).pictures.open(upload)) as source:
                assert (source.info, decoded) == (upload.info, [])
                assert source.read(9).time == pytest.approx(upload.info.duration - 0.2)
            animation._cached_scan.cache_clear()  # as after a restart


def test_a_timed_question_decodes_the_frames_before_its_time_at_most_twice(
    tmp_path, decoded, chat_with, parrot
):
    chat = chat_with(parrot, frames=2, model_only=True)
    answer(chat, "Hi", [write_animation(tmp_path / "long.gif", 100)])
    decoded.clear()
    answer(chat, "What happens at 0:10?")
    assert decoded.count(1) in (1, 2)  # to select the frames, and perhaps again to encode them


def test_a_file_that_is_rewritten_gets_new_times(tmp_path):
    with closing(Chat()) as chat:
        uploads = [chat.history().attach(write_animation(tmp_path / "a.gif", count)) for count in (3, 5)]
    assert [upload.info.duration for upload in uploads] == [0.6, 1]
