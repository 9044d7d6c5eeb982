"""Most of these tests lower the size at which an image is huge, so that small files take that path."""

import gc
import io
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFile

from benchmarks.generated import write
from pipeline import Chat
from pipeline.conversation import Shown
from pipeline.evidence import ocr
from pipeline.media import open_media
from pipeline.media.region import OUTSIDE, Mark, read_mask
from pipeline.media.source import corners
from pipeline.planning.prompting import as_pictures
from pipeline.store.pictures import PictureReader
from tests.support.internals import catalog_of, track_of

BLOTS = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).resize((403, 301))
BOX = (30, 50, 120, 90)


def lower_the_limits(monkeypatch):
    monkeypatch.setattr("pipeline.media.source.MAX_ORDINARY_PIXELS", 40_000)
    monkeypatch.setattr("pipeline.media.strips.MAX_ORDINARY_PIXELS", 40_000)
    monkeypatch.setattr("pipeline.media.source.SHRUNK_PIXELS", 20_000)
    monkeypatch.setattr("pipeline.media.rgb.TILE_EDGE", 64)


@pytest.fixture
def chat():
    with closing(Chat()) as chat:
        yield chat


@pytest.fixture
def decoded(monkeypatch):
    """Return a list that gets the size of each image that Pillow decodes."""
    sizes, prepare = [], ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(
        ImageFile.ImageFile, "load_prepare", lambda image: sizes.append(image.size) or prepare(image)
    )
    return sizes


def assert_shrinks_faithfully(path, monkeypatch, tolerance=2, time=0):
    with closing(open_media(path, path.name)) as source:
        info, whole = source.info, source.read(time).image
    lower_the_limits(monkeypatch)
    with closing(open_media(path, path.name)) as source:
        shrunk, region = source.read(time).image, source.read(time, box=BOX).image
        assert (source.info, source.size_at(time)) == (info, whole.size)
    assert 19_000 < shrunk.width * shrunk.height < 20_200
    assert np.abs(np.asarray(shrunk, int) - whole.resize(shrunk.size)).mean() < tolerance
    np.testing.assert_array_equal(region, whole.crop(corners(BOX)))
    return shrunk, whole


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_a_huge_photo_and_its_regions_are_upright(tmp_path, monkeypatch, suffix, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    BLOTS.save(path := tmp_path / f"photo.{suffix}", exif=exif.tobytes())
    assert_shrinks_faithfully(path, monkeypatch)


@pytest.mark.parametrize(
    ("suffix", "mode"),
    [
        *((suffix, "RGB") for suffix in ("webp", "avif", "heic", "bmp")),
        *(("png", mode) for mode in ("RGBA", "LA", "P", "1", "I;16")),
        *(("tif", mode) for mode in ("I;16B", "F", "CMYK")),
        ("jpg", "CMYK"),
        ("gif", "P"),
    ],
)
def test_every_kind_of_huge_photo_is_shrunk_without_seams(tmp_path, monkeypatch, suffix, mode):
    image = BLOTS.convert("L" if mode[0] in "IF" else "RGB").convert(mode)
    if "A" in mode:
        image.putalpha(BLOTS.getchannel("R").point(lambda value: 255 * (value > 100)))
    image.save(path := tmp_path / f"photo.{suffix}", **({"transparency": 0} if mode == "P" else {}))
    shrunk, whole = assert_shrinks_faithfully(path, monkeypatch)
    rounding = 2 if suffix == "jpg" else 1  # a JPEG is scaled twice, first by its decoder
    assert np.abs(np.asarray(shrunk, int) - whole.resize(shrunk.size)).max() <= rounding


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_huge_truncated_photo_keeps_its_notice(tmp_path, monkeypatch, suffix):
    BLOTS.save(path := tmp_path / f"half.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_shrinks_faithfully(path, monkeypatch)


@pytest.mark.parametrize("kind", ["tif", "gif", "folder", "mp4"])
def test_huge_pages_and_frames_are_shrunk_too(tmp_path, monkeypatch, kind):
    path, frames = tmp_path / f"several.{kind}", [BLOTS.crop((0, top, 400, top + 120)) for top in (0, 150)]
    frames = frames if kind == "tif" else [frame.resize((400, 300)) for frame in frames]
    if kind == "folder":
        path.mkdir()
        for number, frame in enumerate(frames):
            frame.save(path / f"{number}.png")
    elif kind == "mp4":
        write(path, list(map(np.asarray, frames)), 1)
    else:
        frames[0].save(path, save_all=True, append_images=frames[1:])
    assert_shrinks_faithfully(path, monkeypatch, tolerance=3, time=1)


def test_a_huge_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path, monkeypatch, decoded):
    BLOTS.save(path := tmp_path / "photo.jpg")
    lower_the_limits(monkeypatch)
    with closing(open_media(path, path.name)) as source:
        source.read(0, 40), source.read(0)
    assert decoded == [(51, 38), (202, 151)]


def test_an_open_reader_keeps_no_decoded_photo(chat, tmp_path):
    def live_images():
        images = (each for each in gc.get_objects() if type(each) in (Image.Image, type(opened)))
        return sum(image.size == (407, 307) for image in images)

    BLOTS.resize((407, 307)).save(path := tmp_path / "photo.png")
    with Image.open(path) as opened, closing(PictureReader(catalog_of(chat).pictures)) as read:
        before = live_images()
        read(Shown(chat.history().attach(path)), 0)
        assert live_images() == before


@pytest.mark.parametrize("size", [(30, 4000), (4000, 30)])
def test_strips_keep_every_pixel_and_share_their_decoding(chat, tmp_path, monkeypatch, decoded, size):
    (whole := Image.effect_noise(size, 60).convert("RGB")).save(path := tmp_path / "long.png")
    lower_the_limits(monkeypatch)
    strips = as_pictures(Shown(chat.history().attach(path), strips=12))
    decoded.clear()
    with closing(PictureReader(catalog_of(chat).pictures)) as read:
        for strip in strips:
            np.testing.assert_array_equal(read(strip, 0), whole.crop(corners(strip.box)))
    assert len(decoded) == 4


def test_the_text_of_a_huge_long_image_is_read_at_full_size(chat, tmp_path, monkeypatch):
    BLOTS.resize((30, 4000)).save(path := tmp_path / "long.png")
    lower_the_limits(monkeypatch)
    sizes = []
    monkeypatch.setattr(ocr, "read_lines", lambda image: sizes.append(image.size) or [])
    upload = chat.history().attach(path)
    track = track_of(chat, "screen_text", replace(upload, info=replace(upload.info, letter_height=0.01)))
    assert track.task.ended.wait(10)
    assert sizes == [(30, 1002)] * 4


def test_a_mask_cuts_a_huge_photo_at_full_size(chat, tmp_path, monkeypatch):
    BLOTS.save(path := tmp_path / "photo.png")
    ImageDraw.Draw(mask := Image.new("L", BLOTS.size)).ellipse(corners(BOX), 255)
    mask.save(mask_file := io.BytesIO(), "PNG")
    lower_the_limits(monkeypatch)
    history, marked = chat.history(), read_mask(mask_file, "mask")
    upload = history.cut(history.attach(path).id, Mark(mask=marked))
    region, (x, y, *_) = Image.open(history.file(upload.id)), upload.info.origin.box
    assert marked.size < 20_200 and upload.info.origin.box == pytest.approx(BOX, abs=3)
    assert region.getpixel((0, 0)) == OUTSIDE
    np.testing.assert_array_equal(
        region.crop((30, 30, 60, 60)), BLOTS.crop(corners((x + 30, y + 30, 30, 30)))
    )


THREE_AT_ONCE = """
import re, sys, threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from pipeline import Chat
from pipeline.conversation import Shown
from pipeline.store.pictures import THUMBNAIL_EDGE, PictureReader
from tests.support.internals import catalog_of

def megabytes(field):
    return int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024 // 10**6

def show(path):
    upload = chat.history().attach(path)
    pictures.jpeg(upload, 0, THUMBNAIL_EDGE)
    with closing(PictureReader(pictures)) as read:
        image = read(Shown(upload), 0)
        all_hold_their_image.wait(120)

chat, all_hold_their_image = Chat(), threading.Barrier(3)
pictures, before = catalog_of(chat).pictures, megabytes("VmRSS")
with ThreadPoolExecutor(3) as pool:
    list(pool.map(show, [Path(sys.argv[1])] * 3))
print(megabytes("VmHWM") - before, megabytes("VmRSS") - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory use from /proc")
@pytest.mark.parametrize(("suffix", "mode"), [("jpg", "RGB"), ("png", "RGBA")])
def test_three_photos_of_100_megapixels_add_at_most_800_mb(tmp_path, suffix, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = tmp_path / f"huge.{suffix}"
    Image.new(mode, (11548, 8660), "#c8282880").save(path, exif=exif, compress_level=1)
    output = subprocess.check_output([sys.executable, "-c", THREE_AT_ONCE, path], text=True)
    peak, afterwards = map(int, output.split())
    assert peak <= 800 and afterwards <= 200
