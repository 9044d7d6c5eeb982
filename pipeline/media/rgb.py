"""Converts a decoded image to upright sRGB. A huge one is converted and shrunk one tile at a time."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
from PIL import ExifTags, Image, ImageCms

from pipeline.conversation import Box
from pipeline.media.image_file import PIXEL_BYTES
from pipeline.media.source import Size, corners, fitted, is_huge, output_size
from pipeline.media.transparency import MEASURED_EDGE, background_colour, on_background

SRGB = ImageCms.createProfile("sRGB")
TILE_EDGE = 1024
TILE_BYTES = 32 * 10**6  # a tile with its margins, in all the forms that it passes through
BICUBIC_SUPPORT = 2  # how far the filter reaches, in output pixels
# Keyed by EXIF orientation.
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
MIRRORS_X, MIRRORS_Y, SWAPS_AXES = (2, 3, 6, 7), (3, 4, 7, 8), (5, 6, 7, 8)

Corners = tuple[float, float, float, float]  # left, top, right and bottom


def upright_size(image: Image.Image, stored_size: Size | None = None) -> Size:
    width, height = stored_size or image.size
    return (height, width) if _orientation(image) in SWAPS_AXES else (width, height)


def conversion_bytes(image: Image.Image, stored_size: Size, edge: int | None, box: Box | None) -> int:
    """Estimate the memory that `upright_rgb` takes besides the image itself."""
    if is_huge(stored_size):
        return shrinking_bytes(output_size(box[2:] if box else stored_size, edge))
    copies = 4 if image.has_transparency_data or _is_deep(image) else 2
    return copies * PIXEL_BYTES * math.prod(stored_size)


def shrinking_bytes(size: Size) -> int:
    """Estimate the memory that `shrunk_rgb` takes for a result of this size."""
    return 2 * PIXEL_BYTES * math.prod(size) + TILE_BYTES


def upright_rgb(
    image: Image.Image, edge: int | None = None, box: Box | None = None, stored_size: Size | None = None
) -> Image.Image:
    """Return a new image, cropped and scaled as `MediaSource.read` describes.

    `stored_size` is the size in the file, if the decoder has already reduced the image.
    """
    image.load()
    if is_huge(stored_size or image.size):
        box = box or (0, 0, *upright_size(image, stored_size))
        return shrunk_rgb(image, corners(box), output_size(box[2:], edge), stored_size)

    result = _transposed(image, _orientation(image))
    result = _to_colour(result, _value_range(image), None)
    if box:
        result = result.crop(corners(box))
    if (size := fitted(*result.size, edge)) != result.size:
        result = result.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)
    # The caller closes the image, or decodes the next frame into it.
    return _to_srgb(image.copy() if result is image else result, image.info.get("icc_profile"))


def shrunk_rgb(image: Image.Image, part: Corners, size: Size, stored_size: Size | None = None) -> Image.Image:
    """Return a part of the upright image, resized to `size`, without making any full-size copy."""
    image.load()
    orientation, (width, height) = _orientation(image), upright_size(image, stored_size)
    left, top, right, bottom = part
    if orientation in MIRRORS_X:
        left, right = width - right, width - left
    if orientation in MIRRORS_Y:
        top, bottom = height - bottom, height - top
    if orientation in SWAPS_AXES:
        left, top, right, bottom, size = top, left, bottom, right, (size[1], size[0])
    reduction = round(max(width, height) / max(image.size))
    part = left / reduction, top / reduction, right / reduction, bottom / reduction

    # The range and the background are those of the whole image, so that all tiles and regions match.
    background = None
    if image.has_transparency_data:
        sample = image.resize(fitted(*image.size, MEASURED_EDGE), Image.Resampling.NEAREST)
        background = background_colour(sample.convert("RGBA"))
    convert = partial(_to_colour, value_range=_value_range(image), background=background)
    result = _transposed(_resize_by_tiles(image, part, size, convert), orientation)
    return _to_srgb(result, image.info.get("icc_profile"))


def _resize_by_tiles(
    image: Image.Image, part: Corners, size: Size, convert: Callable[[Image.Image], Image.Image]
) -> Image.Image:
    result = Image.new("CMYK" if image.mode == "CMYK" else "RGB", size)
    columns = list(_spans(part[0], part[2], image.width, size[0]))
    for y, height, (top, bottom), (y0, y1) in _spans(part[1], part[3], image.height, size[1]):
        for x, width, (left, right), (x0, x1) in columns:
            tile = convert(image.crop((left, top, right, bottom)))
            result.paste(tile.resize((width, height), Image.Resampling.BICUBIC, (x0, y0, x1, y1)), (x, y))
    return result


def _spans(
    start: float, end: float, limit: int, length: int
) -> Iterator[tuple[int, int, tuple[int, int], tuple[float, float]]]:
    """Split one axis of a resize into tiles.

    Yield each tile's offset and length in the result, the source pixels that the filter reads, and the range
    within those pixels that the tile shows.
    """
    scale = (end - start) / length
    step, margin = max(int(TILE_EDGE / scale), 1), BICUBIC_SUPPORT * max(scale, 1)
    for offset in range(0, length, step):
        count = min(step, length - offset)
        low, high = start + offset * scale, min(start + (offset + count) * scale, limit)
        first, last = max(math.floor(low - margin), 0), min(math.ceil(high + margin), limit)
        yield offset, count, (first, last), (low - first, high - first)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _transposed(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TRANSPOSES[orientation]) if orientation in TRANSPOSES else image


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _value_range(image: Image.Image) -> np.ndarray | None:
    """Return the lowest and highest value of high-bit-depth greyscale, and None for any other image."""
    if not _is_deep(image):
        return None
    extremes, rows = [], max(TILE_EDGE**2 // image.width, 1)
    for top in range(0, image.height, rows):  # `getextrema` does not support big-endian images
        values = np.asarray(image.crop((0, top, image.width, min(top + rows, image.height))))
        extremes += [values.min(), values.max()]
    return np.array([np.min(extremes), np.max(extremes)], np.float32)


def _to_colour(image: Image.Image, value_range: np.ndarray | None, background: str | None) -> Image.Image:
    """Return the image as opaque RGB. CMYK is kept, because its colour profile needs it."""
    if value_range is not None:
        # High-bit-depth greyscale seldom fills its range, and a plain conversion would clip it to white.
        values, (low, high) = np.asarray(image, np.float32), value_range
        scaled = (values - low) / (high - low) if high > low else values / 65535
        image = Image.fromarray((scaled.clip(0, 1) * 255).round().astype(np.uint8))
    image = on_background(image, background)
    return image if image.mode in ("RGB", "CMYK") else image.convert("RGB")


def _to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        with suppress(OSError, ImageCms.PyCMSError):  # ignore an unusable profile, as image viewers do
            source_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
            if "sRGB" not in ImageCms.getProfileDescription(source_profile):
                image = ImageCms.profileToProfile(image, source_profile, SRGB, outputMode="RGB") or image
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info.clear()  # otherwise saving the image would embed the original profile
    return image
