from contextlib import closing

import numpy as np
import pytest
from PIL import ExifTags, Image

from pipeline import FrametalkError
from pipeline.media import open_media, probe
from tests.support.files import CAT, write_image


def read(path, time=0):
    with closing(open_media(path, path.name)) as source:
        return source.info, source.read(time).image


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic"])
def test_a_photo_taken_sideways_is_upright(tmp_path, suffix):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored.save(path := tmp_path / f"photo.{suffix}", exif=exif.tobytes())
    info, image = read(path)
    assert (info.kind, info.width, info.height, image.mode) == ("image", 32, 64, "RGB")
    assert np.abs(np.asarray(image, int) - stored.rotate(-90, expand=True)).mean() < 4


def test_transparency_lies_on_white(tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(path := tmp_path / "clear.png")
    assert read(path)[1].getpixel((0, 0)) == (255, 255, 255)


def test_deep_greys_are_stretched_not_clipped(tmp_path):
    Image.fromarray(np.array([[300, 400, 700]], np.uint16)).save(path := tmp_path / "deep.png")
    assert np.asarray(read(path)[1])[0, :, 0].tolist() == [0, 64, 255]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_a_video(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (8, 8), colour) for colour in ("red", "lime", "blue"))
    path = tmp_path / f"moving.{suffix}"
    first.save(path, save_all=True, append_images=rest, duration=[100, 500, 200], lossless=True)
    info, image = read(path, 0.6)
    assert (info.kind, info.duration, image.getpixel((0, 0))) == ("video", 0.8, (0, 0, 255))


def test_half_a_photo_is_refused(tmp_path):
    (path := tmp_path / "half.jpg").write_bytes(CAT.read_bytes()[:9000])
    with pytest.raises(FrametalkError, match=r"half\.jpg: the image is damaged"):
        probe(path, path.name)


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.media.source.MAX_PIXELS", 1000)
    with pytest.raises(FrametalkError, match="64x48 is over the limit"):
        probe(write_image(tmp_path / "large.png"), "large.png")
