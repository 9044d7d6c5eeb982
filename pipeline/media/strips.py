"""Splits a long image, such as a scrolling screenshot, into strips. Shrunk whole, its text would be lost."""

import math

from pipeline.conversation import Box
from pipeline.media.source import MAX_ORDINARY_PIXELS, is_huge

MIN_ASPECT = 2.5
MIN_LENGTH = 2048  # pixels; a model reads anything shorter whole
MAX_STRIPS = 32
OVERLAP = 0.06  # of the image's shorter side, so that every line of text is whole in one strip
MAX_SCALED_LENGTH = 16_000  # pixels; browsers refuse a much longer canvas


def strip_count(width: int, height: int) -> int:
    """Return how many strips, each about square, an image makes. It is 1 unless the image is long."""
    breadth, length = sorted((width, height))
    is_long = length > max(MIN_ASPECT * breadth, MIN_LENGTH)
    return min(math.ceil(length / max(breadth, MIN_LENGTH // 4)), MAX_STRIPS) if is_long else 1


def strip_boxes(width: int, height: int, count: int) -> list[Box]:
    """Return `count` overlapping boxes of one size, in reading order."""
    breadth, length = sorted((width, height))
    size = math.ceil((length + (count - 1) * OVERLAP * breadth) / count)
    starts = [round(index * (length - size) / max(count - 1, 1)) for index in range(count)]
    return [(0, start, width, size) if height > width else (start, 0, size, height) for start in starts]


def band_from(width: int, height: int, strip: Box) -> Box:
    """Return the largest box that starts with a strip and can be read at full size."""
    if not is_huge((width, height)):
        return 0, 0, width, height
    x, y, strip_width, strip_height = strip
    if height > width:
        return x, y, width, max(min(MAX_ORDINARY_PIXELS // width, height - y), strip_height)
    return x, y, max(min(MAX_ORDINARY_PIXELS // height, width - x), strip_width), height


def band_boxes(width: int, height: int) -> list[Box]:
    """Return the few overlapping boxes in which a huge, long image is read. Any other image is one box."""
    if strip_count(width, height) == 1 or not is_huge((width, height)):
        return [(0, 0, width, height)]
    breadth, length = sorted((width, height))
    # The lower bound is for a panorama that is so broad that even a square of it is huge.
    step = max(MAX_ORDINARY_PIXELS // breadth, breadth) - math.ceil(OVERLAP * breadth)
    return strip_boxes(width, height, math.ceil(length / step))


def legible_edge(width: int, height: int, edge: int) -> int:
    """Return the longer side at which each strip of the image, and not the whole, is at most `edge`."""
    return min(edge * strip_count(width, height), max(edge, MAX_SCALED_LENGTH))
