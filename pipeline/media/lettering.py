"""How small the print in a picture is, which decides how closely a model has to look."""

import cv2
import numpy as np
from PIL import Image

EDGE = 2048  # no model looks closer than this
HEIGHTS = (4, 8, 16, 32)  # letters are gathered into lines in bands, each from this height to 2.5 times it
INK = 24  # of 255: how far it stands out from its surroundings
MIN_LETTERS_IN_LINE = 4
MIN_LETTERS = 16


def letter_height(image: Image.Image) -> float | None:
    """Of the smaller letters, as a share of the picture's longer side. None unless it has lines of print."""
    gray = np.asarray(image.convert("L"))
    heights = [height for paper in (gray, 255 - gray) for height in _letters_in_lines(paper)]
    return float(np.percentile(heights, 25)) / max(image.size) if len(heights) >= MIN_LETTERS else None


def _letters_in_lines(gray: np.ndarray) -> list[float]:
    """For each dark letter that stands in a line, that line's usual height."""
    ink = cv2.adaptiveThreshold(gray, 1, cv2.ADAPTIVE_THRESH_MEAN_C, cv2.THRESH_BINARY_INV, 31, INK)
    left, top, width, height, area = cv2.connectedComponentsWithStats(ink)[2][1:].T
    is_stroke = (width <= 4 * height) & (area >= 0.15 * width * height)  # small letters run together
    found: list[float] = []
    for least in HEIGHTS:
        letters = np.flatnonzero(is_stroke & (height >= least) & (height <= 2.5 * least))
        for line in _lines(left[letters], top[letters], width[letters], height[letters], gray.shape):
            own = letters[line]
            usual = float(np.median(height[own]))
            box = np.s_[
                top[own].min() : (top + height)[own].max(), left[own].min() : (left + width)[own].max()
            ]
            if np.median(width[own]) > usual / 3 and _is_on_plain_paper(gray[box], ink[box]):
                found += [usual] * len(own)
    return found


def _lines(
    left: np.ndarray, top: np.ndarray, width: np.ndarray, height: np.ndarray, shape: tuple[int, ...]
) -> list[np.ndarray]:
    """Runs of boxes that stand side by side at one level."""
    middles = top + height // 2
    bars = np.zeros(shape, np.uint8)
    for x, y, w, h in np.stack([left, middles, width, height], 1).tolist():
        bars[y - h // 5 : y + h // 5 + 1, x : x + w + h] = 1
    labels = cv2.connectedComponents(bars)[1][middles, left]
    return [
        np.flatnonzero(labels == label)
        for label in np.flatnonzero(np.bincount(labels) >= MIN_LETTERS_IN_LINE)
    ]


def _is_on_plain_paper(gray: np.ndarray, ink: np.ndarray) -> bool:
    """Leaves, fur and bricks also make rows of marks, but with as much going on between them."""
    paper = gray[cv2.dilate(ink, np.ones((3, 3), np.uint8)) == 0]
    if gray.shape[1] < 2 * gray.shape[0] or not paper.size:
        return False
    return bool(np.median(paper) - np.percentile(gray[ink > 0], 25) > max(8 * paper.std(), 2 * INK))
