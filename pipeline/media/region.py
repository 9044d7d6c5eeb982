"""Crops a marked region out of a photo or a frame, from its full-resolution, colour-corrected pixels."""

import io
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from pipeline.conversation import Box, Origin, Upload
from pipeline.errors import FrametalkError
from pipeline.media import budget
from pipeline.media.image_file import FORMATS, decoding_bytes
from pipeline.media.source import (
    MediaSource,
    Size,
    UnreadableError,
    check_size,
    fitted,
    is_huge,
    on_screen,
    output_size,
)
from pipeline.media.strips import legible_edge
from pipeline.strings import clock

LARGEST_EDGE = 2048  # no supported model uses a higher resolution
OUTSIDE = (128, 128, 128)  # the fill outside a mask; both dark and light objects stand out against grey
THRESHOLDING_BYTES = 16  # per pixel of a mask file, besides decoding it


@dataclass(frozen=True)
class Mark:
    """A region that the user has selected. With neither a box nor a mask, it is the whole frame."""

    time: float | None = None  # seconds into a video; defaults to the middle
    box: Box | None = None
    mask: np.ndarray | None = None  # [height, width], 0 or 1, at any scale


@dataclass(frozen=True)
class MarkedFile:
    path: Path
    mark: Mark


def read_mask(file: Path | io.BytesIO, name: str) -> np.ndarray:
    """Read a binary mask: the opaque pixels if the image has transparency, and otherwise the bright ones."""
    try:
        with closing(Image.open(file, formats=FORMATS)) as opened:
            check_size(name, "a mask", *opened.size)
            size = output_size(opened.size, None)
            with budget.reserve(decoding_bytes(opened) + THRESHOLDING_BYTES * math.prod(size)):
                opened.load()
                image = opened.resize(size, Image.Resampling.NEAREST)
                opened.close()
                ImageOps.exif_transpose(image, in_place=True)
                return _threshold(image)
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not a whole image"
        raise UnreadableError(name, cause.lower()) from error


def _threshold(image: Image.Image) -> np.ndarray:
    if image.has_transparency_data and (alpha := image.convert("RGBA").getchannel("A")).getextrema()[0] == 0:
        values = np.asarray(alpha)
    elif image.mode.startswith(("I", "F")):
        values = np.asarray(image)
    else:
        values = np.asarray(image.convert("RGB")).max(2)
    # The threshold is relative, because masks come as 0 and 1, as 0 and 255, or in dark label colours.
    return np.asarray(values > values.max() / 4, np.uint8)


def cut(source: MediaSource, upload: Upload, mark: Mark) -> tuple[bytes, Origin]:
    """Return the marked region as a PNG, together with its position in the upload."""
    time = duration = upload.info.duration
    if duration and mark.time is not None and not 0 <= mark.time <= duration + 0.5:
        raise FrametalkError(f"{upload.name} has no such time: it is {clock(duration)} long.")
    if duration:
        time = on_screen(source, duration / 2 if mark.time is None else mark.time)
    size, mask = source.size_at(time or 0), None
    box = _clip_box(mark.box, size, upload.name) if mark.box and mark.mask is None else None
    if mark.mask is not None:
        with budget.reserve(mark.mask.size + 2 * math.prod(size)):
            box, mask = _crop_mask(mark.mask, size, upload.name)
    region_size = box[2:] if box else size
    edge = legible_edge(*region_size, LARGEST_EDGE)
    image = source.read(time or 0, edge if is_huge(region_size) else None, box).image
    if mask is not None:
        mask = mask.resize(image.size, Image.Resampling.NEAREST)
        image = Image.composite(image, Image.new("RGB", image.size, OUTSIDE), mask)
    image = image.resize(fitted(*image.size, edge), Image.Resampling.BICUBIC)
    image.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue(), Origin(upload.sha256, time, box)


def _crop_mask(mask: np.ndarray, size: Size, name: str) -> tuple[Box, Image.Image]:
    """Return the bounding box of a mask in an image of this size, and the mask within that box."""
    resized = _resize_mask(mask, size, name)
    box = x, y, width, height = _clip_box(cv2.boundingRect(resized), size, name)
    cropped = Image.fromarray(resized[y : y + height, x : x + width])
    return box, cropped.resize(output_size(cropped.size, None), Image.Resampling.NEAREST)


def _resize_mask(mask: np.ndarray, size: tuple[int, int], name: str) -> np.ndarray:
    """Resize a mask to the image's size, with values of 0 or 255. The aspect ratios must match."""
    (mask_height, mask_width), (width, height) = mask.shape, size
    if abs(mask_width * height / width - mask_height) > 1 + mask_height / 100:
        raise FrametalkError(
            f"The mask is {mask_width}x{mask_height}, which is not the shape of {name}, {width}x{height}."
        )
    resized = cv2.resize(mask * 255, size, interpolation=cv2.INTER_NEAREST_EXACT)  # keeps corners sharp
    if not resized.any():
        raise FrametalkError("The mask marks nothing: its region must be bright, or opaque.")
    return np.asarray(resized)


def _clip_box(box: Sequence[int], size: tuple[int, int], name: str) -> Box:
    x, y, width, height = box
    left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, size[0]), min(y + height, size[1])
    if right <= left or bottom <= top:
        raise FrametalkError(
            f"The region {x},{y},{width},{height} has no part of {name}, which is {size[0]}x{size[1]}."
        )
    return left, top, right - left, bottom - top
