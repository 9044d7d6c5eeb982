from contextlib import closing

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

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


def test_transparency_is_composited_on_white(tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(path := tmp_path / "clear.png")
    assert read(path)[1].getpixel((0, 0)) == (255, 255, 255)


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
    with pytest.raises(FrametalkError, match="64x48 is over the limit"):
        probe(write_image(tmp_path / "large.png"), "large.png")
