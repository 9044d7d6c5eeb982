"""Generates the media of the load test."""

import io
import random
import struct
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from assets import ASSETS
from benchmarks import generated

EXAMPLES = ASSETS / "examples"
HUGE_SIZE = (12_240, 8_160)  # 100 megapixels
LARGE_VIDEO_BYTES = 40 * 10**6


def turned_photo(rng: random.Random) -> bytes:
    Image.open(EXAMPLES / "cat.jpg").rotate(rng.uniform(0, 360)).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


@cache
def huge_photo(form: str) -> bytes:
    """Return a JPEG, or a PNG with transparency."""
    image = Image.open(EXAMPLES / "coffee.jpg").resize(HUGE_SIZE, Image.Resampling.NEAREST)
    if form == "PNG":
        image.putalpha(Image.radial_gradient("L").resize(HUGE_SIZE, Image.Resampling.NEAREST))
    image.save(buffer := io.BytesIO(), form)
    return buffer.getvalue()


def uncached(file: bytes, rng: random.Random) -> bytes:
    """Return the file with another hash. The added bytes are an MP4 `free` box, which photos ignore too."""
    return file + struct.pack(">I4s8s", 16, b"free", rng.randbytes(8))


@cache
def large_video() -> bytes:
    """Return four seconds of a grainy photo, encoded so finely that they take about 40 MB."""
    photo = np.asarray(Image.open(EXAMPLES / "rocket.jpg").resize((1280, 720))) // 2
    grain = np.random.default_rng(0)
    frames = (photo + grain.integers(0, 128, photo.shape, np.uint8) for _ in range(4 * 25))
    kilobits = str(LARGE_VIDEO_BYTES * 8 // 4 // 1000)
    return _video(
        frames, 25, None, **{"x264-params": f"bitrate={kilobits}:vbv-maxrate={kilobits}:vbv-bufsize=8000"}
    )


def spoken_video(sentence: str) -> bytes:
    sound = generated.speak(sentence)
    photo = np.asarray(Image.open(EXAMPLES / "rocket.jpg").resize((320, 240)))
    return _video([photo] * (len(sound) // generated.RATE + 1), 1, sound)


def _video(frames: Iterable[np.ndarray], fps: int, sound: np.ndarray | None, **x264: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        return generated.write(Path(folder) / "clip.mp4", frames, fps, sound, **x264).read_bytes()
