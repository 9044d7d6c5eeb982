from contextlib import closing

import pytest

from pipeline import Chat, FrametalkError, Settings
from pipeline.media import open_media, probe
from tests.support.files import write_image


def make(folder, *names):
    for shade, name in enumerate(names):
        write_image(folder / name, colour=(shade * 50,) * 3)
    return folder


def shades(path, fps=1):
    with closing(open_media(path, "frames", fps)) as source:
        return source.info, [round(source.read(time).image.getpixel((0, 0))[0] / 50) for time in source.times]


@pytest.mark.parametrize(
    "names",
    [
        ["1.jpg", "2.jpg", "10.jpg"],
        ["Frame 9.PNG", "frame 10.png", "frame 011.JPG"],
        ["take2_кадр_998.png", "take2_кадр_999.png", "take2_кадр_1000.png"],
    ],
)
def test_frames_are_ordered_by_number_in_the_folder_and_in_the_store(tmp_path, names):
    folder = make(tmp_path / "frames", *names)
    for clutter in (".DS_Store", "._1.jpg", "labels.txt", "Thumbs.db"):
        (folder / clutter).write_text("not a picture")
    info, order = shades(folder, fps=4)
    assert (info.kind, info.width, info.duration, info.notices, order) == ("video", 64, 0.75, (), [0, 1, 2])

    history = Chat(Settings(fps=4)).history()
    upload = history.attach(folder)
    assert (upload.name, upload.info, shades(history.file(upload.id))) == ("frames", info, (info, order))
    assert upload.sha256 != Chat(Settings(fps=2)).history().attach(folder).sha256


def test_a_picture_without_a_number_is_left_out_with_a_notice(tmp_path):
    info, order = shades(make(tmp_path / "frames", "1.jpg", "2.jpg", "cover.jpg"))
    assert (order, "cover.jpg" in info.notices[0]) == ([0, 1], True)


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["left_1.jpg", "right_2.jpg"], "left_1.jpg and right_2.jpg are not of one series"),
        (["1.jpg", "1.png"], "1.jpg and 1.png are not of one series"),
        (["cat.jpg"], "no numbered pictures"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, names, cause):
    with pytest.raises(FrametalkError, match=cause):
        probe(make(tmp_path / "frames", *names), "frames")


def test_a_frame_that_is_no_picture_is_named(tmp_path):
    (make(tmp_path / "frames", "1.jpg") / "2.jpg").write_text("hello")
    with pytest.raises(FrametalkError, match="frame 2 of frames: it is not an image"):
        shades(tmp_path / "frames")
