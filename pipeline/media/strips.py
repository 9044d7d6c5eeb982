"""Splits a long image, such as a scrolling screenshot, into strips. Shrunk whole, its text would be lost."""

import math

from pipeline.conversation import Box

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


def legible_edge(width: int, height: int, edge: int) -> int:
    """Return the longer side at which each strip of the image, and not the whole, is at most `edge`."""
    return min(edge * strip_count(width, height), max(edge, MAX_SCALED_LENGTH))
