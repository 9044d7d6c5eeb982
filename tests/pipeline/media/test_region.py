import numpy as np
import pytest
from PIL import ExifTags, Image

from pipeline import Chat, FrametalkError
from pipeline.media.region import OUTSIDE, Mark, MarkedFile, read_mask
from tests.support.events import answer
from tests.support.files import counting_video, frame_number, write_image

PIXELS = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)


def cut(path, **mark):
    history = Chat().history()
    upload = history.attach(MarkedFile(path, Mark(**mark)))
    assert [file.name for file in history.file(upload.id).parent.iterdir()] == [upload.sha256]
    return upload.info.origin, np.asarray(Image.open(history.file(upload.id)))


@pytest.fixture
def photo(tmp_path):
    """Return a photo that is stored sideways with an EXIF orientation, as phones store photos."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PIXELS).rotate(90, expand=True).save(path := tmp_path / "photo.png", exif=exif)
    return path


def test_a_box_has_the_very_pixels_of_the_displayed_picture(photo):
    origin, pixels = cut(photo, box=(350, 10, 80, 20))
    assert (origin.box, origin.time) == ((350, 10, 50, 20), None)
    np.testing.assert_array_equal(pixels, PIXELS[10:30, 350:])


@pytest.mark.parametrize("form", ["grey", "ones", "bits", "alpha", "palette", "deep", "opaque", "half size"])
def test_a_mask_as_any_tool_saves_it_keeps_the_true_colours(photo, tmp_path, form):
    shape = np.zeros((300, 400), np.uint8)
    shape[100:200, 50:70] = shape[180:200, 50:150] = 1
    grey = Image.fromarray(shape * 255)
    palette = Image.fromarray(shape)
    palette.putpalette([0, 0, 0, 128, 0, 0])
    forms = {
        "grey": grey,
        "ones": Image.fromarray(shape),
        "bits": grey.convert("1"),
        "alpha": Image.merge("RGBA", [*Image.new("RGB", grey.size).split(), grey]),
        "palette": palette,
        "deep": Image.fromarray(shape.astype(np.uint16) * 65535),
        "opaque": grey.convert("RGBA"),
        "half size": grey.reduce(2),
    }
    forms[form].save(path := tmp_path / "mask.png")
    origin, pixels = cut(photo, mask=read_mask(path, "mask"))
    assert origin.box == (50, 100, 100, 100)
    np.testing.assert_array_equal(pixels[:, :20], PIXELS[100:200, 50:70])
    assert (pixels[:79, 21:] == OUTSIDE).all()


def test_a_videos_frame_is_the_one_on_screen(tmp_path):
    origin, pixels = cut(counting_video(tmp_path / "clip.mp4"), time=2.37)
    assert (origin.time, origin.box, frame_number(pixels)) == (2.3, None, 23)


@pytest.mark.parametrize(
    ("mark", "message"),
    [
        ({"box": (400, 0, 10, 10)}, "has no part of photo.png, which is 400x300"),
        ({"box": (5, 5, 0, 10)}, "has no part of"),
        ({"mask": np.zeros((300, 400), np.uint8)}, "marks nothing"),
        ({"mask": np.ones((400, 300), np.uint8)}, "The mask is 300x400, which is not the shape of photo.png"),
    ],
)
def test_a_mark_that_makes_no_sense_is_refused(photo, mark, message):
    with pytest.raises(FrametalkError, match=message):
        cut(photo, **mark)


def test_a_large_region_of_a_large_photo_costs_few_tiles(chat_with, parrot, tmp_path):
    marked = MarkedFile(write_image(tmp_path / "large.jpg", (4000, 3000)), Mark(box=(0, 0, 3000, 3000)))
    done = answer(chat_with(parrot), "Look", [marked])
    assert (done.answer[:16], done.notices) == ("I see 5 pictures", ())
