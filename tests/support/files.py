"""Example media, and functions that generate videos and images for the tests."""

from pathlib import Path

import av
import numpy as np
from PIL import Image

from assets import ASSETS

SHARED_MEDIA = Path(__file__).parents[3] / "shared" / "media"
CAT = ASSETS / "examples" / "cat.jpg"
COFFEE = ASSETS / "examples" / "coffee.jpg"
SCENES = ASSETS / "examples" / "three-scenes.mp4"  # six seconds: a rocket, a coffee, a cat


def write_video(path, images, fps=10, codec="libx264", first_pts=0, prepare=None, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, fps, options={"g": "10"})
        stream.width, stream.height = images[0].size
        if prepare:
            prepare(stream)
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_image(image)
            frame.pts = first_pts + index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def counting_video(path, seconds=4, fps=10, **options):
    """Write a video in which each frame shows its own number, in binary, as eight stripes."""
    bits = np.unpackbits(np.arange(round(seconds * fps), dtype=np.uint8)[:, None], axis=1)
    images = [Image.fromarray(row[None] * 255).resize((64, 48), Image.Resampling.NEAREST) for row in bits]
    return write_video(path, images, fps, **options)


def frame_number(image):
    return int(np.packbits(np.asarray(image)[24, 4::8, 1] > 127)[0])


def write_image(path, size=(64, 48), colour="red"):
    path.parent.mkdir(exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path
