import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from pipeline.media import probe
from pipeline.media.text_size import letter_height
from tests.support.files import CAT, COFFEE

LINES = ["Invoice 2041 was paid on Monday", "The total amount is seven euros", "Please keep this paper"]


def printed(size, paper="white", ink="black", canvas=(1600, 1000)):
    image = Image.new("RGB", canvas, paper)
    ImageDraw.Draw(image).multiline_text((60, 90), "\n".join(LINES), ink, ImageFont.load_default(size))
    return image


@pytest.mark.parametrize("size", [11, 16, 30, 70])
@pytest.mark.parametrize(("paper", "ink"), [("white", "black"), ("#1e1e1e", "#bbbbbb")])
def test_text_of_any_size_is_measured_on_light_and_on_dark(size, paper, ink):
    assert 0.45 * size < letter_height(printed(size, paper, ink)) * 1600 < 0.8 * size


def test_text_is_measured_on_a_tilted_page_in_uneven_light():
    page = np.asarray(
        printed(20, "#c9bfa8", "#555555").rotate(2, Image.Resampling.BICUBIC, fillcolor="#c9bfa8")
    )
    lit = page * np.linspace(0.7, 1.1, 1600)[:, None] + np.random.default_rng(0).normal(0, 4, (1000, 1600, 1))
    Image.fromarray(lit.clip(0, 255).astype(np.uint8)).save(photo := io.BytesIO(), "JPEG", quality=80)
    assert 9 < letter_height(Image.open(photo)) * 1600 < 16


def test_fur_wood_noise_and_a_single_pixel_are_not_text():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 300), np.uint8)).resize(
        (900, 900)
    )
    pictures = [Image.open(CAT), Image.open(COFFEE), noise, Image.new("RGB", (1, 1))]
    assert list(map(letter_height, pictures)) == [None] * 4


def test_a_large_scan_is_measured_against_its_own_size(tmp_path):
    printed(40, canvas=(3000, 4000)).save(path := tmp_path / "scan.png")
    assert 18 < probe(path, path.name).letter_height * 4000 < 32
