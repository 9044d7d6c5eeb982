"""Estimates the size of the text in an image, which determines the resolution that a model needs."""

import cv2
import numpy as np
from PIL import Image

EDGE = 2048  # the longer side at which text is measured; no model uses a higher resolution
# Letters are grouped into lines within a height band. Each band spans 1 to 2.5 times one of these heights.
BAND_HEIGHTS = (4, 8, 16, 32)
MIN_CONTRAST = 24  # out of 255: how much darker than its surroundings a text pixel must be
MIN_LETTERS_IN_LINE = 4
MIN_LETTERS = 16


def letter_height(image: Image.Image) -> float | None:
    """Return the 25th-percentile letter height, as a fraction of the image's longer side.

    Return None if the image has too little text arranged in lines.
    """
    gray = np.asarray(image.convert("L"))
    heights = [height for polarity in (gray, 255 - gray) for height in _letters_in_lines(polarity)]
    return float(np.percentile(heights, 25)) / max(image.size) if len(heights) >= MIN_LETTERS else None


def _letters_in_lines(gray: np.ndarray) -> list[float]:
    """Return one value per dark letter that is part of a text line: the line's median letter height."""
    text_mask = cv2.adaptiveThreshold(
        gray, 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, 31, MIN_CONTRAST
    )
    left, top, width, height, area = cv2.connectedComponentsWithStats(text_mask)[2][1:].T
    is_stroke = (width <= 4 * height) & (area >= 0.15 * width * height)  # small letters merge into wide blobs
    line_heights: list[float] = []
    for min_height in BAND_HEIGHTS:
        letters = np.flatnonzero(is_stroke & (height >= min_height) & (height <= 2.5 * min_height))
        for line in _lines(left[letters], top[letters], width[letters], height[letters], gray.shape):
            members = letters[line]
            median_height = float(np.median(height[members]))
            box = np.s_[
                top[members].min() : (top + height)[members].max(),
                left[members].min() : (left + width)[members].max(),
            ]
            if np.median(width[members]) > median_height / 3 and _has_plain_background(
                gray[box], text_mask[box]
            ):
                line_heights += [median_height] * len(members)
    return line_heights


def _lines(
    left: np.ndarray, top: np.ndarray, width: np.ndarray, height: np.ndarray, shape: tuple[int, ...]
) -> list[np.ndarray]:
    """Group horizontally adjacent boxes into text lines, and return the box indices of each line."""
    middles = top + height // 2
    bars = np.zeros(shape, np.uint8)
    for x, y, w, h in np.stack([left, middles, width, height], 1).tolist():
        bars[y - h // 5 : y + h // 5 + 1, x : x + w + h] = 1
    labels = cv2.connectedComponents(bars)[1][middles, left]
    return [
        np.flatnonzero(labels == label)
        for label in np.flatnonzero(np.bincount(labels) >= MIN_LETTERS_IN_LINE)
    ]


def _has_plain_background(gray: np.ndarray, text_mask: np.ndarray) -> bool:
    """Return whether a line is wide, and stands out from a uniform background.

    This rejects leaves, fur and bricks, which also form rows of marks but have texture between the marks.
    """
    background = gray[cv2.dilate(text_mask, np.ones((3, 3), np.uint8)) == 0]
    if gray.shape[1] < 2 * gray.shape[0] or not background.size:
        return False
    return bool(
        np.median(background) - np.percentile(gray[text_mask > 0], 25)
        > max(8 * background.std(), 2 * MIN_CONTRAST)
    )
