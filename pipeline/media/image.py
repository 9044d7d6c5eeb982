"""Photos and animations, through Pillow."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError
from pillow_heif import register_heif_opener

from pipeline.conversation import MediaInfo
from pipeline.errors import FrametalkError, gist
from pipeline.media.source import TIME_DECIMALS, Frame, UnreadableError, check_size

register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # Pillow's own limit is below a phone's largest photo; check_size has ours

# Listed, because Pillow would also hand PostScript to Ghostscript, and claim MPEG video that it can't read.
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF", "TIFF", "BMP")
# In the others, a second picture is a page, a depth map or a gain map.
ANIMATED_FORMATS = ("PNG", "GIF", "WEBP", "AVIF")


class ImageSource:
    def __init__(self, image: Image.Image, name: str) -> None:
        self._image = image
        self._name = name
        check_size(name, *image.size)
        width, height = image.size
        # A TIFF reports its size already turned.
        if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        mime = Image.MIME.get(image.format or "", "application/octet-stream")

        self.times = [0.0]
        self.info = MediaInfo("image", width, height, None, mime)
        if image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False):
            delays = [_delay(frame) for frame in ImageSequence.Iterator(image)]
            *self.times, duration = (round(time, TIME_DECIMALS) for time in accumulate(delays, initial=0.0))
            self.info = MediaInfo("video", width, height, duration, mime)

    def read(self, time: float) -> Frame:
        index = min(bisect_left(self.times, time), len(self.times) - 1)
        with _decoding(self._name):
            if self.info.kind == "video":
                self._image.seek(index)
            return Frame(self.times[index], _to_rgb(ImageOps.exif_transpose(self._image)))

    def close(self) -> None:
        self._image.close()


def open_image(path: Path, name: str) -> ImageSource | None:
    """None when the file is no image at all."""
    with _decoding(name):
        try:
            image = Image.open(path, formats=FORMATS)
        except UnidentifiedImageError:
            return None
        return ImageSource(image, name)


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        yield
    except FrametalkError:
        raise
    except Exception as error:  # Pillow's plugins raise OSError, SyntaxError, ValueError, EOFError and more
        raise UnreadableError(name, f"the image is damaged ({gist(error)})") from error


def _delay(frame: Image.Image) -> float:
    frame.load()  # WebP tells a frame's duration only once it is decoded
    return (frame.info.get("duration") or 100) / 1000  # browsers show a frame with no delay for 100 ms


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Deep greys seldom fill their range, and a plain conversion clips them to white.
        values = np.asarray(image, np.float32)
        low, high = values.min(), values.max()
        scaled = (values - low) / (high - low) if high > low else values / 65535
        image = Image.fromarray((scaled.clip(0, 1) * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
