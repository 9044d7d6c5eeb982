"""Decodes photos and animations with Pillow."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps, ImageSequence
from pillow_heif import register_heif_opener

from pipeline.conversation import MediaInfo
from pipeline.errors import FrametalkError, error_summary
from pipeline.media.file_types import SUPPORTED
from pipeline.media.pages import stack_pages
from pipeline.media.source import (
    TIME_DECIMALS,
    Frame,
    UnreadableError,
    check_size,
    cut_short_notice,
    fitted,
    frame_index,
)
from pipeline.media.transparency import on_background

register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # Pillow's limit is below a phone's largest photo; `check_size` applies ours

# Without this allowlist, Pillow would pass PostScript to Ghostscript, and accept MPEG video it cannot decode.
FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "AVIF", "HEIF", "TIFF", "BMP")
# In the other formats, a second image is a page, a depth map or a gain map, and not an animation frame.
ANIMATED_FORMATS = ("PNG", "GIF", "WEBP", "AVIF")
JPEG_END = b"\xff\xd9"
SRGB = ImageCms.createProfile("sRGB")


class ImageSource:
    """A photo or an animation. A photo is decoded on opening, because a valid header can hide truncation."""

    def __init__(self, image: ImageFile.ImageFile, name: str) -> None:
        self._image: Image.Image = image
        self._name = name
        mime = Image.MIME.get(image.format or "", "application/octet-stream")
        self._description = SUPPORTED.get(mime, "an image")
        check_size(name, self._description, *image.size)
        self.times, duration, notices = np.zeros(1), None, tuple[str, ...]()
        with _translate_errors(name, self._description):
            if image.format in ANIMATED_FORMATS and getattr(image, "is_animated", False):
                delays, is_complete = _frame_durations(image)
                ends = np.cumsum([0, *delays]).round(TIME_DECIMALS)
                self.times, duration = ends[:-1], float(ends[-1])
                notices = () if is_complete else (cut_short_notice(name, duration),)
            elif image.format == "TIFF" and getattr(image, "is_animated", False):
                with image:
                    self._image, notices = stack_pages(image, name, _upright_rgb)
            else:
                self._image, is_complete = _load_photo(image)
                notices = () if is_complete else (f"{name} is cut short; part of the picture is missing.",)

        width, height = self._image.size
        if self._image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            width, height = height, width
        self.info = MediaInfo("video" if duration else "image", width, height, duration, mime, notices)

    def read(self, time: float, edge: int | None = None) -> Frame:
        index = frame_index(self, time)
        with _translate_errors(self._name, self._description):
            if self.info.kind == "video":
                self._image.seek(index)
            image = _upright_rgb(self._image, edge)
        return Frame(float(self.times[index]), image)

    def close(self) -> None:
        self._image.close()


def open_image(file: Path | IO[bytes], name: str) -> ImageSource | None:
    """Open an image. Return None if the file is not in a supported image format, or its header is damaged."""
    try:
        image = Image.open(file, formats=FORMATS)
    except Exception:  # Pillow's plugins raise many types for a damaged header
        return None
    with _translate_errors(name, "an image"):
        return ImageSource(image, name)


@contextmanager
def _translate_errors(name: str, description: str) -> Iterator[None]:
    try:
        yield
    except FrametalkError:
        raise
    except Exception as error:  # Pillow's plugins raise OSError, SyntaxError, ValueError, EOFError and more
        raise UnreadableError(
            name, f"it is {description}, but it is damaged ({error_summary(error)})"
        ) from error


def _load_photo(image: ImageFile.ImageFile) -> tuple[ImageFile.ImageFile, bool]:
    """Decode as much of a photo as possible, and return (image, is_complete).

    Pillow's `LOAD_TRUNCATED_IMAGES` is not used, because it is global and does not report truncation.
    """
    file = image.fp
    try:
        image.load()
    except OSError as error:
        if "truncated" not in str(error) or image.format not in ("JPEG", "MPO", "PNG"):
            raise
        if image.format == "PNG":
            image.tile = []  # keep the rows that have been decoded already
        else:
            assert file
            file.seek(0)
            with image:
                image = Image.open(io.BytesIO(file.read() + JPEG_END), formats=["JPEG"])
        image.load()
        return image, False
    return image, True


def _frame_durations(animation: Image.Image) -> tuple[list[float], bool]:
    """Return each decodable frame's duration in seconds, and whether all frames could be decoded."""
    delays = []
    try:
        for frame in ImageSequence.Iterator(animation):
            frame.load()  # WebP reports a frame's duration only after decoding it
            delays.append((frame.info.get("duration") or 100) / 1000)  # browsers also default to 100 ms
    except (OSError, SyntaxError, IndexError):
        if not delays:
            raise
        animation.seek(0)
        return delays, False
    return delays, True


def _upright_rgb(image: Image.Image, edge: int | None = None) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        # High-bit-depth greyscale seldom fills its range, and a plain conversion would clip it to white.
        values = np.asarray(image, np.float32)
        low, high = values.min(), values.max()
        scaled = (values - low) / (high - low) if high > low else values / 65535
        image = Image.fromarray((scaled.clip(0, 1) * 255).round().astype(np.uint8))
    image = on_background(image)
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if (size := fitted(*image.size, edge)) != image.size:
        image = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    if profile:
        with suppress(OSError, ImageCms.PyCMSError):  # ignore an unusable profile, as image viewers do
            source_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(source_profile):
                image = ImageCms.profileToProfile(image, source_profile, SRGB, outputMode="RGB") or image
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info.clear()  # otherwise saving the image would embed the original profile
    return image
