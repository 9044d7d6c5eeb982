from contextlib import closing
from itertools import groupby

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, ImageDraw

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


@pytest.mark.parametrize("suffix", ["png", "webp", "gif", "tif"])
@pytest.mark.parametrize(
    ("colours", "background"),
    [
        ([], 255),
        (["black"], 255),
        (["red"], 255),
        (["white"], 0),
        (["red", "#eee"], 0),
        (["white", "black"], 128),
    ],
)
def test_content_on_transparency_stays_visible(tmp_path, suffix, colours, background):
    draw = ImageDraw.Draw(image := Image.new("RGBA", (200, 100), (255, 255, 255, 0)))
    for index, colour in enumerate(colours):
        draw.text((20, 10 + 40 * index), "HARBOUR", colour, font_size=30)
    image.save(path := tmp_path / f"clear.{suffix}", lossless=True)
    assert read(path)[1].getpixel((0, 0)) == (background,) * 3


def write_pages(path, count):
    first, *rest = (Image.new("L", (60, 40 + number), 10 * number) for number in range(count))
    first.save(path, save_all=True, append_images=rest)
    return path


def test_every_page_of_a_tiff_is_used(tmp_path):
    info, image = read(write_pages(tmp_path / "scan.tif", 3))
    assert (info.kind, (info.width, info.height)) == ("image", image.size)
    assert [level for level, _ in groupby(np.asarray(image)[:, 0, 0])] == [0, 128, 10, 128, 20]
    assert info.notices == ("The 3 pages of scan.tif are shown as one tall picture.",)


def test_pages_that_are_left_out_are_named(tmp_path):
    path = write_pages(tmp_path / "scan.tif", 20)
    assert "the pages from 17 on, which do not fit" in read(path)[0].notices[1]
    path.write_bytes(write_pages(path, 3).read_bytes()[:-1000])
    assert "the pages from 3 on, which are damaged" in read(path)[0].notices[1]


def test_16_bit_greys_are_stretched_not_clipped(tmp_path):
    Image.fromarray(np.array([[300, 400, 700]], np.uint16)).save(path := tmp_path / "deep.png")
    assert np.asarray(read(path)[1])[0, :, 0].tolist() == [0, 64, 255]


@pytest.mark.parametrize("suffix", ["gif", "png", "webp"])
def test_an_animation_is_a_video(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (8, 8), colour) for colour in ("red", "lime", "blue"))
    path = tmp_path / f"moving.{suffix}"
    first.save(path, save_all=True, append_images=rest, duration=[100, 500, 200], lossless=True)
    info, image = read(path, 0.6)
    assert (info.kind, info.duration, image.getpixel((0, 0))) == ("video", 0.8, (0, 0, 255))


@pytest.mark.parametrize(("form", "options"), [("jpg", {}), ("jpg", {"progressive": True}), ("png", {})])
def test_a_truncated_photo_is_used_with_a_notice(tmp_path, form, options):
    (whole := Image.open(CAT)).save(path := tmp_path / f"half.{form}", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    info, image = read(path)
    assert "is cut short; part of the picture is missing" in info.notices[0]
    assert np.abs(np.asarray(image, int) - whole)[:80].mean() < 6


def test_a_truncated_animation_is_used_with_a_notice(tmp_path):
    first, *rest = (Image.open(CAT).rotate(90 * turn) for turn in range(4))
    first.save(path := tmp_path / "half.gif", save_all=True, append_images=rest, duration=500)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    info, image = read(path, 0.5)
    assert (info.duration, image.size, "first 1.0 seconds" in info.notices[0]) == (1, first.size, True)


def test_a_photo_truncated_before_its_pixels_is_refused(tmp_path):
    (path := tmp_path / "stub.jpg").write_bytes(CAT.read_bytes()[:300])
    with pytest.raises(FrametalkError, match=r"Cannot read stub\.jpg"):
        probe(path, path.name)


@pytest.mark.parametrize(("name", "mode"), [("a.heic", "RGB"), ("a.avif", "RGB"), ("a.JPG", "CMYK")])
def test_other_formats_keep_their_colours(tmp_path, name, mode):
    Image.new("RGB", (64, 48), (200, 40, 40)).convert(mode).save(tmp_path / name)
    assert read(tmp_path / name)[1].getpixel((9, 9)) == pytest.approx((200, 40, 40), abs=6)


def test_a_colour_profile_is_applied(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    profile = swapped.replace("sRGB".encode("utf-16-be"), "Swap".encode("utf-16-be"))
    Image.new("RGB", (8, 8), "red").save(path := tmp_path / "swapped.png", icc_profile=profile)
    assert read(path)[1].getpixel((0, 0)) == pytest.approx((0, 0, 255), abs=2)


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.media.source.MAX_PIXELS", 1000)
    with pytest.raises(FrametalkError, match="a PNG image of 64x48, which is over the limit"):
        probe(write_image(tmp_path / "large.png"), "large.png")
