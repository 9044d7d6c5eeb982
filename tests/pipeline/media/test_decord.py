from importlib.util import find_spec

import pytest

from pipeline.media import by_index
from pipeline.store.pictures import PictureReader
from tests.support.events import answer
from tests.support.files import counting_video, frame_number
from tests.support.internals import services_of

pytestmark = pytest.mark.skipif(not find_spec("decord"), reason="decord has no build for this processor")


def test_frames_are_evenly_spaced_by_index_and_outlive_the_cache_and_the_setting(chat_with, parrot, tmp_path):
    chat = chat_with(parrot, video_reader="decord", frames=8)
    first = answer(chat, "Look", [counting_video(tmp_path / "clip.mp4", seconds=3)])
    (shown,) = chat.history().turns("chat")[0].media
    assert (shown.indices, first.notices) == ((0, 4, 8, 12, 16, 20, 24, 29), ())
    assert shown.times == tuple(index / 10 for index in shown.indices)

    later = chat_with(parrot, cache=tmp_path / "empty")
    assert frame_number(PictureReader(services_of(later).pictures)(shown, 7)) == 29


@pytest.mark.parametrize("fault", ["import time; time.sleep(600)", "import os; os.abort()"])
def test_a_hang_or_a_crash_costs_a_notice(chat_with, parrot, tmp_path, monkeypatch, fault):
    (program := tmp_path / "faulty.py").write_text(fault)
    monkeypatch.setattr(by_index, "PROGRAM", program)
    monkeypatch.setattr(by_index, "TIMEOUT_SECONDS", -1)
    chat = chat_with(parrot, video_reader="decord", frames=2)
    done = answer(chat, "Look", [counting_video(tmp_path / "clip.mp4")])
    assert done.answer.startswith("I see 2")
    assert done.notices == ("decord could not read clip.mp4, so its frames were chosen by time, with PyAV.",)
